// One sequence's state, copied to another slot.
#include "kernels/abi/attention.h"
#include "kernels/common.h"

namespace packlane::kernels {

PACKLANE_KERNEL(copy_slot, CopySlot) {
  const size_t source = clamped(call.places[0], call.slots - 1);
  const size_t destination = clamped(call.places[1], call.slots - 1);
  // Keys are interleaved in tiles, so only whole steps of positions are contiguous.
  const size_t positions =
      divide_up(clamped(call.places[2], INT32_MAX), kContextStep) * kContextStep;
  const size_t bytes = call.position_bytes == 0
                           ? call.part_bytes
                           : smaller(call.part_bytes, positions * call.position_bytes);
  const Range parts = share(source == destination ? 0 : call.parts, 1, group, groups);
  for (size_t part = parts.first; part < parts.last; ++part) {
    __builtin_memcpy(call.state + (destination * call.parts + part) * call.part_bytes,
                     call.state + (source * call.parts + part) * call.part_bytes, bytes);
  }
}

}  // namespace packlane::kernels
