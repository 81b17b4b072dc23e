// Tensors whose bytes Packlane carries without knowing their meaning.
#include "comparison.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

Tensor opaque(const std::string& name, const Shape& shape, const std::vector<std::byte>& bytes) {
  const TensorEncoding encoding = TensorEncoding::opaque(name, std::ssize(bytes));
  return Tensor(TensorData(shape, encoding, SharedBytes::own(bytes))).named("w");
}

TEST(an_opaque_tensor_travels_byte_for_byte) {
  const std::vector<std::byte> bytes = RandomTensors(1).bytes(77);
  Tensor weight = opaque("mine", {5, 64}, bytes);
  const Target target = TargetOptimizers::find("host");
  const StableHloModule module =
      module_of(graph_of({}, [&](const Tensors&) { return weight; }), target);
  CHECK(module.text.find(R"(name = "mine")") != std::string::npos);

  const check::TempFolder folder;
  write_module(module, folder.path());
  CHECK_EQ(archived_bytes(folder / "model.irpa", "w"), bytes);
  CHECK_EQ(bytes_of(CompiledModule(module, target).call("main", {})[0].data()), bytes);
}

TEST(computing_on_an_opaque_tensor_names_what_is_missing) {
  const Tensor weight = opaque("mine", {5, 64}, RandomTensors(2).bytes(77));
  const Tensor x = full({1, 64}, 1);
  const std::vector<Function> uses = {
      [&](const Tensors& in) { return linear(in[0], weight); },
      [&](const Tensors& in) { return in[0] + weight; },
      [&](const Tensors& in) { return gather(weight, argmax(in[0], 1)); },
  };
  const char* cause = "no format is registered that decodes Opaque(mine,77)";
  for (const Function& use : uses) {
    CHECK_THROWS(use({x}), cause);
    CHECK_THROWS(module_of(graph_of({x}, use), TargetOptimizers::find("host")), cause);
  }
}

TEST(an_opaque_tensor_with_the_name_of_a_format_compiles) {
  RandomTensors random(3);
  const Tensor known = random.weight(find_format("Q4_0"), {5, 64});
  const Tensor weight = opaque("Q4_0", {5, 64}, bytes_of(known.data()));
  Comparison cases;
  cases.add("product", {random.floats({2, 64})},
            [&](const Tensors& in) { return linear(in[0], in[0].is_traced() ? weight : known); });
  cases.check(TargetOptimizers::find("host"));
}

}  // namespace
}  // namespace packlane::testing
