// Activations to 8-bit codes, with one scale for each 32.
#include "kernels/simd/simd.h"

namespace packlane::kernels::cuda {

extern "C" __global__ void packlane_round(const float* x, RoundedGroup* rounded, uint32_t groups) {
  const size_t group = blockIdx.x * kBlockWarps + threadIdx.x / kWarpThreads;
  const uint32_t element = threadIdx.x % kWarpThreads;
  if (group >= groups) {
    return;
  }
  const float value = x[group * kGroupSize + element];
  // Magnitudes compare as integers do, with NaN on top, so a NaN lives on in the scale.
  const uint32_t magnitude = bits_as<uint32_t>(value) & 0x7fffffffU;
  const auto peak =
      bits_as<float>(__reduce_max_sync(~0U, max(magnitude, bits_as<uint32_t>(1e-30F))));
  const int32_t code = __float2int_rn(value * (127.0F / peak));
  const int32_t sum = __reduce_add_sync(~0U, code);
  const int32_t first_half = __reduce_add_sync(~0U, element < kGroupSize / 2 ? code : 0);

  RoundedGroup& out = rounded[group];
  reinterpret_cast<uint8_t*>(out.codes)[element] = static_cast<uint8_t>(code);
  if (element == 0) {
    out.scale = peak * (1.0F / 127.0F);
    out.sums[0] = first_half;
    out.sums[1] = sum - first_half;
  }
}

}  // namespace packlane::kernels::cuda
