// An f16 scale, then 32 signed bytes. value = scale * code
#include <algorithm>
#include <cmath>

#include "base/small_floats.h"
#include "formats/fields.h"
#include "formats/fitting.h"
#include "tensor/builtin_formats.h"

namespace packlane::formats {
namespace {

/// The largest value of a block gets the code 127 or -127, and the others the nearest one.
Tensor encode_q8_0(const Tensor& values) {
  const Tensor scales = reduce_max(abs(values), {1}, true) / 127;
  const Tensor codes = round(values / select(equal(scales, 0), 1, scales));
  return cast(concat({half_bytes(scales), cast(codes, DType::kI32)}, 1), DType::kI8);
}

float step_for(std::span<const float> values) {
  const auto [low, high] = std::ranges::minmax(values);
  return std::max(std::fabs(low), std::fabs(high)) / 127;
}

/// Rounds as llama.cpp does, so the bytes are the same as its own.
void pack_q8_0(std::span<const float> values, float step, std::span<std::byte> bytes) {
  const float inverse = std::isnormal(step) ? 1 / step : 0;
  for (size_t i = 0; i < values.size() / 32; ++i) {
    const BlockWriter block(bytes.subspan(34 * i));
    block.half(0, step);
    for (int j = 0; j < 32; ++j) {
      const float code = std::clamp(std::round(values[32 * i + j] * inverse), -127.0F, 127.0F);
      block.byte(2 + j, static_cast<int>(code));
    }
  }
}

}  // namespace

Format q8_0() {
  Format format = scaled_format("Q8_0", 8, 32, 8, {{2, 2}, {32, 4}}, [](const Blocks& blocks) {
    return ScaledCodes{blocks.signed_bytes(2, 32), blocks.half(0)};
  });
  format.encode = encode_q8_0;
  format.fit = [](std::span<const float> row, std::span<const float>, std::span<std::byte> bytes) {
    for (size_t i = 0; i < row.size() / 32; ++i) {
      const std::span<const float> values = row.subspan(32 * i, 32);
      pack_q8_0(values, step_for(values), bytes.subspan(34 * i));
    }
  };
  return format;
}

}  // namespace packlane::formats

packlane::Format packlane::q8_0_with_row_scales() {
  Format format = formats::q8_0();
  format.name = "Q8_ROW";
  format.encode = nullptr;
  format.fit = [](std::span<const float> row, std::span<const float>, std::span<std::byte> bytes) {
    // A quantized type needs a positive scale, also for a row of zeros. A small f16 is coarse, so
    // the step is rounded upwards.
    constexpr float kLeastHalf = 0x1p-24F;
    const float step = std::max(1.0F, std::ceil(formats::step_for(row) / kLeastHalf)) * kLeastHalf;
    formats::pack_q8_0(row, static_cast<float>(Half(step)), bytes);
  };
  return format;
}
