#include "check.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

TEST(q8_0_blocks_have_the_peak_as_code_127) {
  std::vector<float> values(64);
  values[0] = -63.5F;
  values[1] = 1.2F;
  values[31] = 10.3F;
  std::vector<std::byte> expected(68);
  expected[1] = std::byte{0x38};  // The scale is 0.5.
  expected[2] = std::byte{256 - 127};
  expected[3] = std::byte{2};
  expected[33] = std::byte{21};
  const Tensor weight = quantize(Tensor({2, 32}, values), find_format("Q8_0"));
  CHECK_EQ(bytes_of(weight.data()), expected);
  CHECK_EQ(weight.spec().tensor_encoding(), find_encoding("Q8_0"));
  CHECK(!weight.spec().block_order());
}

TEST(quantize_refuses_what_it_cannot_store) {
  CHECK_THROWS(quantize(full({2, 33}, 1), find_format("Q8_0")), "do not divide into Q8_0 blocks");
  CHECK_THROWS(quantize(full({256}, 1), find_format("IQ1_S")), "IQ1_S has no encoder");
  CHECK_THROWS(quantize(full({256}, 1e12), find_format("Q4_K")), "too large for the f16 scale");
  CHECK_THROWS(quantize(full({2}, 1e5), find_format("F16")), "too large for F16");
  CHECK_THROWS(quantize(full({32}, 1), find_format("Q4_0"), {.importance = {1}}),
               "32 finite numbers");
}

TEST(every_encoder_is_within_two_steps_of_values_of_any_size) {
  RandomTensors random(4);
  for (const Format* format : all_formats()) {
    if (!format->fit) {
      continue;
    }
    const check::Context context(format->name);
    // The steps of MXFP4 are uneven, and up to a third of its range.
    const float step =
        format->name == "MXFP4" ? 0.2F : 2 / std::exp2(static_cast<float>(format->encoding.bits()));
    for (const float size : {0.0F, 1e-40F, 0.05F, 300.0F}) {
      const Tensor x = random.floats({2, 256}, -size, size);
      CHECK(peak_of(quantize(x, *format) - x) <= 2 * step * size + 1e-30F);
    }
  }
}

}  // namespace
}  // namespace packlane::testing
