// Where the bytes of weights go: the archive, the text, or the arguments.
#include <cstring>
#include <numeric>

#include "comparison.h"
#include "graph_queries.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

/// Of 1632, 108 and 12 bytes. The first two have to be reordered on their way.
Comparison two_layers() {
  RandomTensors random(70);
  const Tensor large =
      in_order(random.weight(find_format("Q8_0"), {11, 96}), BlockOrder::row_tiles(8))
          .named("large");
  const Tensor small =
      in_order(random.weight(find_format("Q4_0"), {3, 64}), BlockOrder::input_block_major());
  const Tensor bias = random.floats({3}).named("bias");
  Comparison cases;
  cases.add("large", {random.floats({2, 96})},
            [=](const Tensors& in) { return linear(in[0], large); });
  cases.add("small", {random.floats({2, 64})},
            [=](const Tensors& in) { return linear(in[0], small, bias); });
  return cases;
}

StableHloModule checked_module(const EmitOptions& options) {
  const Comparison cases = two_layers();
  const Target target = TargetOptimizers::find("generic");
  StableHloModule module = module_of(cases.graph(), target, options);
  cases.check(module, target);
  CHECK_EQ(module.tensors.size(), 3);
  return module;
}

Names keys_of(const StableHloModule& module) {
  Names keys;
  for (const ExternalParameterRef& parameter : module.parameters) {
    keys.push_back(parameter.key);
  }
  return keys;
}

TEST(weights_go_to_the_archive_by_default) {
  const StableHloModule module = checked_module({});
  CHECK_EQ(keys_of(module), Names{"large", "unnamed.0", "bias"});
  CHECK_EQ(
      occurrences(module.text,
                  R"(#flow.parameter.named<"model"::"large", {kind = "Q8_0", block_elems = 32, )"
                  R"(block_bytes = 34, bits = 8, block_order = "ROW_TILES_8"}> : tensor<1632xi8>)"),
      1);
}

TEST(inline_weights_need_no_archive) {
  CHECK_EQ(keys_of(checked_module({.weights = WeightPlacement::kInline})), Names{});
}

TEST(weights_up_to_the_limit_are_inline) {
  CHECK_EQ(keys_of(checked_module({.weights = WeightPlacement::kBySize, .inline_limit = 108})),
           Names{"large"});
}

TEST(weights_can_be_arguments) {
  const StableHloModule module = checked_module({.weights = WeightPlacement::kArguments});
  CHECK_EQ(module.entry_points[0].weight_arguments, Names{"large", "unnamed.0", "bias"});
  CHECK_EQ(occurrences(module.text, R"(%arg2: tensor<1632xi8> {packlane.parameter = "large"})"), 1);
  CHECK_EQ(occurrences(module.text, "util.global"), 0);
}

/// Two rows of two blocks. A block is a field of two single bytes, then one of two pairs.
TensorData counting_blocks(BlockOrder order) {
  const TensorEncoding encoding = TensorEncoding::blocks("Toy", 4, 8, {{2, 1}, {4, 2}});
  std::vector<uint8_t> bytes(24);
  std::iota(bytes.begin(), bytes.end(), 0);
  return {{2, 8}, encoding, SharedBytes::own(bytes), order};
}

std::vector<int> archived_numbers(const TensorData& data, BlockOrder order) {
  const check::TempFolder folder;
  const Tensor before = iota(3);
  write_archive(folder / "model.irpa", {{"before", before.spec(), before.data()},
                                        {"w", Tensor(data).spec().with_block_order(order), data}});
  std::vector<int> numbers;
  for (const std::byte byte : archived_bytes(folder / "model.irpa", "w")) {
    numbers.push_back(std::to_integer<int>(byte));
  }
  return numbers;
}

TEST(the_archive_has_each_weight_in_its_declared_order) {
  const TensorData data = counting_blocks(BlockOrder::row_major());
  CHECK_EQ(archived_numbers(data, BlockOrder::input_block_major()),
           std::vector<int>{0, 1, 2, 3, 4,  5,  12, 13, 14, 15, 16, 17,
                            6, 7, 8, 9, 10, 11, 18, 19, 20, 21, 22, 23});
  CHECK_EQ(archived_numbers(data, BlockOrder::row_tiles(3)),
           std::vector<int>{0, 12, 0, 1, 13, 0, 2, 3, 14, 15, 0, 0, 4,  5,  16, 17, 0, 0,
                            6, 18, 0, 7, 19, 0, 8, 9, 20, 21, 0, 0, 10, 11, 22, 23, 0, 0});
}

TEST(a_weight_in_feed_order_is_copied_verbatim) {
  // Even the padding of its last tile, which reordering would make zeros, stays.
  const std::vector<std::byte> bytes = RandomTensors(71).bytes(8 * 3 * 34);
  const Tensor weight(TensorData({5, 96}, find_encoding("Q8_0"), SharedBytes::own(bytes),
                                 BlockOrder::row_tiles(8)));
  const Graph graph = graph_of({full({1, 96}, 1)},
                               [&](const Tensors& in) { return linear(in[0], weight.named("w")); });
  const check::TempFolder folder;
  write_module(module_of(graph, Target{.name = "tiles", .feed_order = BlockOrder::row_tiles(8)}),
               folder.path());
  CHECK(archived_bytes(folder / "model.irpa", "w") == bytes);
}

TEST(an_entry_has_its_layout_as_metadata_and_aligned_data) {
  const TensorData data = counting_blocks(BlockOrder::input_block_major());
  const check::TempFolder folder;
  const std::string path = folder / "model.irpa";
  write_archive(path, {{"a", Tensor(data).spec(), data}, {"b", Tensor(data).spec(), data}});
  const std::string file = contents_of(path);
  const auto number = [&file](size_t offset) {
    uint64_t value = 0;
    std::memcpy(&value, &file.at(offset), sizeof value);
    return value;
  };
  // The offsets are those of docs/contract.md.
  const size_t entry = number(40) + 80;
  CHECK_EQ(number(32), 2);
  CHECK_EQ(file.substr(number(56) + number(entry + 20), number(entry + 28)), "b");
  CHECK_EQ(file.substr(number(56) + number(entry + 36), number(entry + 44)),
           R"({"kind":"Toy","block_elems":4,"block_bytes":6,"bits":8,)"
           R"("block_order":"INPUT_BLOCK_MAJOR","shape":[2, 8],"strides":[1, 2],"dtype":"f32"})");
  CHECK_EQ((number(72) + number(entry + 60)) % 64, 0);
  CHECK_EQ(number(entry + 68), 24);
}

TEST(a_parameter_that_is_not_what_it_declares_writes_no_file) {
  const TensorData data = counting_blocks(BlockOrder::row_major());
  const check::TempFolder folder;
  CHECK_THROWS(write_archive(folder / "model.irpa", {{"w", TensorSpec{{2, 8}}, data}}),
               "parameter 'w' is declared as f32[2, 8] but holds f32[2, 8] Toy");
  CHECK(std::filesystem::is_empty(folder.path()));
}

}  // namespace
}  // namespace packlane::testing
