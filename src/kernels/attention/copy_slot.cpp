// The start of one sequence in a KV cache, copied to another slot.
#include "kernels/common.h"

namespace packlane::kernels {

PACKLANE_ENTRY_POINT void packlane_copy_slot(uint8_t* cache, const int32_t* places, size_t slots,
                                             size_t kv_heads, size_t context, size_t vector_bytes,
                                             size_t group, size_t groups) {
  const size_t source = clamped(places[0], slots - 1);
  const size_t destination = clamped(places[1], slots - 1);
  // Keys are interleaved in tiles, so only whole steps are stretches of bytes.
  const size_t positions = divide_up(clamped(places[2], context), kContextStep) * kContextStep;
  const size_t head_bytes = context * vector_bytes;
  const Range heads = share(source == destination ? 0 : kv_heads, 1, group, groups);
  for (size_t head = heads.first; head < heads.last; ++head) {
    __builtin_memcpy(cache + (destination * kv_heads + head) * head_bytes,
                     cache + (source * kv_heads + head) * head_bytes, positions * vector_bytes);
  }
}

}  // namespace packlane::kernels
