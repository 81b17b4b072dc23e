// Every word that the core parses, through to the emitted text.
//
// An input is lines: an encoding, a block order, a cache type, a target and a profile. All that
// follows them names a tensor and a function.
#include "base/text.h"
#include "ops/nn/kv_cache.h"
#include "packlane/packlane.h"
#include "properties.h"

namespace packlane::fuzzing {
namespace {

std::string take_line(std::string_view& input) {
  const std::string_view line = input.substr(0, input.find('\n'));
  input.remove_prefix(std::min(line.size() + 1, input.size()));
  return std::string(line);
}

template <class Action>
void allow_refusal(const Action& action) {
  try {
    action();
  } catch (const Error& error) {
    check_message(error.what());
  }
}

struct Product {
  const Format& format;
  BlockOrder order;
  Target target;

  [[nodiscard]] std::string module_text(const std::string& name) const {
    const Shape shape = {3, 256};
    const std::vector<std::byte> zeros(stored_byte_count(shape, format.encoding));
    const Tensor weight(TensorData(shape, format.encoding, SharedBytes::own(zeros),
                                   BlockOrder::row_major(), format.dtype));
    Trace trace(name);
    const Tensor x = trace.input(TensorSpec{{1, shape[1]}}.with_identity(name));
    const TensorSpec spec = weight.spec().with_identity(name).with_block_order(order);
    const Graph graph = build_graph(trace.finish({linear(x, weight.with_spec(spec))}));
    return emit_module({dag_pipeline_for(target).run(graph)}).text;
  }
};

void run(std::string_view input) {
  const std::string encoding = take_line(input);
  const std::string order = take_line(input);
  const std::string cache_type = take_line(input);
  const std::string target = take_line(input);
  const std::string profile = take_line(input);
  check_message(in_quotes(input));
  allow_refusal([&] { TensorEncoding::blocks(encoding, 32, 8, {{32, 4}}); });
  allow_refusal([&] { find_profile(profile); });
  allow_refusal([&] { (void)kv_cache_spec(cache_type, {2, 16, std::ssize(input)}); });
  allow_refusal([&] {
    const BlockOrder parsed = BlockOrder::parse(order);
    require(BlockOrder::parse(parsed.name()) == parsed, "an order's name gives it back", order);
  });
  allow_refusal([&] {
    const Product product = {find_format(encoding), BlockOrder::parse(order),
                             TargetOptimizers::find(target)};
    // The space keeps the name from being written bare.
    const std::string module = product.module_text(text(input, " "));
    check_module_text(module);
    require(code_of(module) == code_of(product.module_text("a name")), "a name stays text", module);
    check_module_text(product.module_text(std::string(input)));
  });
}

}  // namespace
}  // namespace packlane::fuzzing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  packlane::fuzzing::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
