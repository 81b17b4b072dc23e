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
  CHECK_THROWS(quantize(full({256}, 1), find_format("Q4_K")), "Q4_K has no encoder");
}

}  // namespace
}  // namespace packlane::testing
