// Runs of 32, 16 and 4 bytes, then an f16 scale. A byte, read as a fraction of 256, has 5 digits in
// base 3, or 4 in the last run. They lie a run's length apart. value = scale * (digit - 1)
#include "formats/fields.h"

namespace packlane::formats {
namespace {

Tensor ternary_digits(const Tensor& run, int64_t count) {
  const Tensor powers({5, 1}, std::vector<int32_t>{1, 3, 9, 27, 81});
  const Tensor fractions = (unsqueeze(run, 1) * slice(powers, 0, 0, count)) & 0xff;
  return reshape((fractions * 3) >> 8, {run.size(0), -1});
}

}  // namespace

Format tq1_0() {
  return scaled_format("TQ1_0", 34, 256, 2, {{52, 4}, {2, 2}}, [](const Blocks& blocks) {
    const Tensors runs = {ternary_digits(blocks.bytes(0, 32), 5),
                          ternary_digits(blocks.bytes(32, 16), 5),
                          ternary_digits(blocks.bytes(48, 4), 4)};
    return ScaledCodes{concat(runs, 1) - 1, blocks.half(52)};
  });
}

}  // namespace packlane::formats
