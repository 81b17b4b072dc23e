// The portable product: that stock IREE computes it without storing the decoded weight.
#include "ops/packed/packed_product.h"

#include "backends/portable.h"
#include "base/text.h"
#include "comparison.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

constexpr int64_t kRows = 512;
constexpr int64_t kColumns = 4096;

/// The largest temporary buffer in IREE's schedule for the function.
int64_t scratch_of(const Tensors& inputs, const Function& function) {
  const Target target = TargetOptimizers::find("generic");
  const StableHloModule module = module_of(graph_of(inputs, function), target);
  const check::TempFolder folder;
  write_module_text(module, folder.path());
  std::vector<std::string> arguments = {folder / "model.mlir", "--compile-to=stream"};
  arguments.insert(arguments.end(), target.iree_flags.begin(), target.iree_flags.end());
  arguments.insert(arguments.end(), module.iree_flags.begin(), module.iree_flags.end());
  const std::string schedule = run_tool("iree-compile", arguments);
  constexpr std::string_view kSize = "{%c";
  int64_t largest = 0;
  for (size_t at = 0; (at = schedule.find("stream.resource.alloca", at)) != std::string::npos;) {
    at = schedule.find(kSize, at) + kSize.size();
    largest = std::max<int64_t>(largest, std::stoll(schedule.substr(at, 20)));
  }
  return largest;
}

/// Only the layout matters to a schedule.
Tensor zero_weight(const Format& format) {
  const Shape shape = {kRows, kColumns};
  std::vector<std::byte> bytes(stored_byte_count(shape, format.encoding));
  return Tensor(TensorData(shape, format.encoding, SharedBytes::own(std::move(bytes)),
                           BlockOrder::row_major(), format.dtype));
}

bool is_multiplied_packed(const Format& format) {
  const TensorSpec spec = TensorSpec{{64, 256}}.with_tensor_encoding(format.encoding);
  return has_packed_product(spec.with_block_order(portable_feed_order()));
}

TEST(a_packed_product_equals_that_with_the_decoded_weight) {
  RandomTensors random(20);
  std::vector<std::string> decoded;
  for (const Format* format : all_formats()) {
    if (format->encoding.is_per_element() || !(format->ggml_id || format->validate)) {
      continue;
    }
    if (!is_multiplied_packed(*format)) {
      decoded.push_back(format->name);
      continue;
    }
    const Tensor weight = random.weight(*format, {5, 2 * format->encoding.block_elements()});
    const Tensor planes(weight.data().reordered(BlockOrder::field_planes(4)));
    for (const int64_t rows : {1, 3}) {
      const Tensor x = random.floats({rows, weight.size(1)});
      const Tensor expected = linear(x, weight);
      CHECK(peak_of(packed_product(x, planes) - expected) <
            Comparison::kRounding * peak_of(expected));
    }
  }
  CHECK_EQ(join(decoded), "TQ1_0");
}

/// Two products for each format and each input: what they have in common must not be stored either.
int64_t scratch_of_products(const std::vector<std::string>& formats, BlockOrder order,
                            const Tensors& inputs) {
  Tensors weights;
  for (const std::string& name : formats) {
    const Format& format = find_format(name);
    for (const Tensor& weight : {zero_weight(format), zero_weight(format)}) {
      weights.push_back(format.encoding.is_per_element() ? weight : in_order(weight, order));
    }
  }
  return scratch_of(inputs, [&weights](const Tensors& in) {
    Tensor sum = full({}, 0);
    for (const Tensor& weight : weights) {
      for (const Tensor& x : in) {
        sum = sum + linear(x, weight);
      }
    }
    return sum;
  });
}

TEST(stock_iree_stores_no_decoded_weight) {
  constexpr int64_t kOneBitEach = kRows * kColumns / 8;
  const Tensor row = full({1, kColumns}, 1);
  const Tensor batch = full({2, kColumns}, 1);
  CHECK(scratch_of_products({"Q4_K", "Q6_K", "Q5_0", "IQ4_NL", "IQ2_XS", "F16"},
                            portable_feed_order(), {row, batch}) < kOneBitEach);
  CHECK(scratch_of_products({"Q8_0"}, BlockOrder::input_block_major(), {row}) > kOneBitEach);
}

}  // namespace
}  // namespace packlane::testing
