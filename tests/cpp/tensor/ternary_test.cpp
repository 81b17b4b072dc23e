// The bytes of TernaryPacked. Its products are tested with those of the other formats.
#include "comparison.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

Tensor ternary(const Shape& shape, const std::vector<uint8_t>& bytes) {
  return Tensor(TensorData(shape, TensorEncoding::ternary_packed(), SharedBytes::own(bytes)));
}

TEST(ternary_codes_run_on_across_rows_and_the_scale_comes_last) {
  const std::vector<float> values = {-0.1F, 0, 0.1F, 0.1F, 0, 0, -0.1F, 0.1F, -0.1F};
  const Tensor stored =
      ternary({3, 3}, {0b10'10'01'00, 0b10'00'01'01, 0b01'01'01'00, 0xcd, 0xcc, 0xcc, 0x3d});
  CHECK_CLOSE(stored.to_floats(), values, 0);
  const Tensor encoded = quantize(Tensor({3, 3}, values), find_format("TernaryPacked"));
  CHECK_EQ(bytes_of(encoded.data()), bytes_of(stored.data()));
}

TEST(the_ternary_scale_is_the_mean_of_what_is_not_dropped) {
  const Format& format = find_format("TernaryPacked");
  const Tensor values({4}, std::vector<float>{4, -2, 1, -0.5F});
  CHECK_CLOSE(quantize(values, format).to_floats(), std::vector<float>{3, -3, 0, 0}, 0);
  CHECK_CLOSE(quantize(full({4}, 0), format).to_floats(), std::vector<float>(4), 0);
}

TEST(the_ternary_code_3_is_refused) {
  for (const uint8_t byte : {0x03, 0x0c, 0x30, 0xc0}) {
    CHECK_THROWS(ternary({8}, {0x66, byte, 0, 0, 0x80, 0x3f}),
                 "byte 1 of a TernaryPacked tensor holds the invalid code 3");
  }
}

TEST(ternary_rows_of_any_length_compile) {
  RandomTensors random(1);
  Comparison cases;
  for (const int64_t columns : {7, 36}) {
    const Tensor weight = quantize(random.floats({5, columns}), find_format("TernaryPacked"));
    cases.add("rows of " + std::to_string(columns), {random.floats({2, columns})},
              [=](const Tensors& in) { return linear(in[0], weight); });
  }
  cases.check(TargetOptimizers::find("host"));
}

}  // namespace
}  // namespace packlane::testing
