// The numbers that define TurboQuant blocks and quantized KV caches, for the reference codec and
// the kernels alike. docs/kv-cache.md describes their use. This header is freestanding.
#pragma once

#include <cstddef>
#include <cstdint>

namespace packlane::turbo_quant {

inline constexpr size_t kMaxVectorSize = 512;

// The positive half of the Lloyd-Max quantizer of a standard normal variable, by bits: each level
// is the mean of the values that are nearest to it.
inline constexpr float kLevels1[] = {0.797885F};
inline constexpr float kLevels2[] = {0.452780F, 1.510418F};
inline constexpr float kLevels3[] = {0.245094F, 0.756005F, 1.343909F, 2.151946F};
inline constexpr float kLevels4[] = {0.128395F, 0.388048F, 0.656759F, 0.942340F,
                                     1.256231F, 1.618046F, 2.069017F, 2.732590F};
inline constexpr float kLevels7[] = {
    0.016828F, 0.050491F, 0.084173F, 0.117886F, 0.151645F, 0.185461F, 0.219348F, 0.253319F,
    0.287388F, 0.321568F, 0.355874F, 0.390320F, 0.424922F, 0.459693F, 0.494651F, 0.529812F,
    0.565193F, 0.600811F, 0.636684F, 0.672833F, 0.709278F, 0.746039F, 0.783140F, 0.820603F,
    0.858454F, 0.896720F, 0.935428F, 0.974610F, 1.014297F, 1.054523F, 1.095327F, 1.136747F,
    1.178829F, 1.221617F, 1.265165F, 1.309528F, 1.354766F, 1.400949F, 1.448149F, 1.496450F,
    1.545944F, 1.596733F, 1.648934F, 1.702677F, 1.758111F, 1.815408F, 1.874763F, 1.936405F,
    2.000602F, 2.067671F, 2.137993F, 2.212028F, 2.290339F, 2.373634F, 2.462811F, 2.559041F,
    2.663887F, 2.779514F, 2.909047F, 3.057246F, 3.231933F, 3.447430F, 3.734937F, 4.189694F};
inline constexpr float kLevels8[] = {
    0.008446F, 0.025339F, 0.042235F, 0.059135F, 0.076040F, 0.092952F, 0.109874F, 0.126806F,
    0.143750F, 0.160707F, 0.177680F, 0.194671F, 0.211680F, 0.228709F, 0.245761F, 0.262836F,
    0.279937F, 0.297066F, 0.314223F, 0.331411F, 0.348632F, 0.365888F, 0.383180F, 0.400510F,
    0.417881F, 0.435293F, 0.452750F, 0.470253F, 0.487804F, 0.505405F, 0.523058F, 0.540766F,
    0.558531F, 0.576355F, 0.594240F, 0.612188F, 0.630203F, 0.648286F, 0.666439F, 0.684667F,
    0.702970F, 0.721353F, 0.739817F, 0.758365F, 0.777001F, 0.795727F, 0.814547F, 0.833463F,
    0.852479F, 0.871599F, 0.890825F, 0.910162F, 0.929613F, 0.949182F, 0.968873F, 0.988689F,
    1.008636F, 1.028718F, 1.048939F, 1.069304F, 1.089818F, 1.110486F, 1.131313F, 1.152305F,
    1.173468F, 1.194808F, 1.216330F, 1.238042F, 1.259950F, 1.282061F, 1.304384F, 1.326925F,
    1.349694F, 1.372698F, 1.395946F, 1.419449F, 1.443217F, 1.467259F, 1.491587F, 1.516213F,
    1.541150F, 1.566410F, 1.592008F, 1.617958F, 1.644276F, 1.670980F, 1.698087F, 1.725617F,
    1.753589F, 1.782027F, 1.810953F, 1.840393F, 1.870375F, 1.900928F, 1.932084F, 1.963878F,
    1.996348F, 2.029536F, 2.063485F, 2.098247F, 2.133874F, 2.170428F, 2.207975F, 2.246590F,
    2.286354F, 2.327362F, 2.369717F, 2.413539F, 2.458962F, 2.506143F, 2.555259F, 2.606521F,
    2.660174F, 2.716508F, 2.775871F, 2.838686F, 2.905473F, 2.976882F, 3.053742F, 3.137133F,
    3.228500F, 3.329848F, 3.444072F, 3.575588F, 3.731666F, 3.925638F, 4.186595F, 4.603536F};

constexpr const float* positive_levels(size_t bits) {
  switch (bits) {
    case 1:
      return kLevels1;
    case 2:
      return kLevels2;
    case 3:
      return kLevels3;
    case 4:
      return kLevels4;
    case 7:
      return kLevels7;
    default:
      return kLevels8;
  }
}

/// What a code stands for. Levels rise with their codes.
constexpr float level(size_t bits, size_t code) {
  const size_t half = size_t{1} << (bits - 1);
  const float* levels = positive_levels(bits);
  return code < half ? -levels[half - 1 - code] : levels[code - half];
}

/// A value above this gets `code` or a higher one. `code` is at least 1.
constexpr float threshold(size_t bits, size_t code) {
  return (level(bits, code - 1) + level(bits, code)) / 2;
}

/// The two random rotations: of a vector, and of its residual in PolarQjl.
enum class Rotation : uint8_t { kVector, kResidual };

/// One round leaves a vector with a few outliers far from normal.
inline constexpr size_t kRounds = 3;

/// Whether a round negates this element: the top bit of MurmurHash3's finalizer.
constexpr bool flips_sign(Rotation rotation, size_t round, size_t index) {
  constexpr uint32_t kSeed = 0x9e3779b9U;
  const size_t stream = static_cast<size_t>(rotation) * kRounds + round;
  uint32_t hash = kSeed + static_cast<uint32_t>(stream * kMaxVectorSize + index);
  hash = (hash ^ (hash >> 16)) * 0x85ebca6bU;
  hash = (hash ^ (hash >> 13)) * 0xc2b2ae35U;
  return (hash >> 31) != 0;
}

/// The length of each Walsh-Hadamard transform: the largest power of two that divides the size.
constexpr size_t hadamard_size(size_t vector_size) {
  return vector_size & (~vector_size + 1);
}

/// A cache rounds each vector times each of these, and keeps the codes that point most nearly its
/// way. At 8 bits the gain would not repay the time.
inline constexpr float kStretches[] = {1.0F, 0.93F, 1.07F, 0.87F, 1.15F, 0.8F, 1.25F};

constexpr size_t stretch_count(size_t bits) {
  return bits <= 4 ? sizeof(kStretches) / sizeof(float) : 1;
}

/// In each run of `kAnchorPeriod` positions of a quantized key cache, the first `kAnchorKeys` keys
/// are stored as they are, and the others less the mean of those.
inline constexpr size_t kAnchorPeriod = 128;
inline constexpr size_t kAnchorKeys = 8;

}  // namespace packlane::turbo_quant
