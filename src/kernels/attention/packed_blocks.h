// A block of a quantized cache, decoded in registers as a product reads it. That pays for a few
// rows.
#pragma once

#include "kernels/attention/cache_codes.h"

namespace packlane::kernels {

template <class Codec, bool kHoldsKeys>
class PackedBlock {
 public:
  /// Eight elements of a key share a word or two.
  static constexpr size_t kStepsAtOnce = kHoldsKeys ? 8 : 1;

  PackedBlock(const Codec& codec, const uint8_t* cache, size_t first_key, const HeadShape& shape)
      : codec_(codec),
        vector_bytes_(codec.vector_bytes()),
        wide_bytes_(
            divide_up(kWideLanes * vector_bytes_, kHoldsKeys ? shape.key_size : shape.value_size)),
        bytes_(cache + first_key * vector_bytes_),
        ahead_(bytes_ + 2 * shape.block_keys * vector_bytes_) {}

  PACKLANE_INLINE WideFloats at(size_t run, size_t step, size_t column) const {
    if constexpr (kHoldsKeys) {
      return codec_.key_element({bytes_ + column * vector_bytes_, kTileRows * vector_bytes_}, run,
                                step);
    } else {
      return codec_.value_elements(bytes_ + run * vector_bytes_, column);
    }
  }

  PACKLANE_INLINE void fetch_ahead(size_t vectors) {
    __builtin_prefetch(ahead_, 0, 2);
    ahead_ += vectors * wide_bytes_;
  }

 private:
  Codec codec_;
  size_t vector_bytes_;
  /// What a wide vector is decoded from, on average.
  size_t wide_bytes_;
  const uint8_t* bytes_;
  const uint8_t* ahead_;
};

}  // namespace packlane::kernels
