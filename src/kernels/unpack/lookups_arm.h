// Table look-ups on NEON. kernels/unpack/lookups.h says what each does.
#pragma once

#include "kernels/unpack/lookup_tables.h"

namespace packlane::kernels {

PACKLANE_INLINE HalfWords load_bytes_as_halves(const void* address) {
  return bits_as<HalfWords>(vmovl_s8(load<int8x8_t>(address)));
}

PACKLANE_INLINE Words look_up_nibbles(const NibbleTable& table, Words value) {
  const auto items = load<uint32x4_t>(table.items);
  return shuffle_bytes({items, items}, value & 0x0f0f0f0fU);
}

/// NEON has no gather, so the entries are loaded one by one.
template <class Book>
PACKLANE_INLINE Words gather_entries(Indices indices, size_t byte) {
  const auto four = [byte](uint8x16_t low, uint8x16_t high) {
    // Each 64 bits hold the four indices of one row.
    const uint64x2_t rows[] = {vreinterpretq_u64_u8(vzip1q_u8(low, high)),
                               vreinterpretq_u64_u8(vzip2q_u8(low, high))};
    const auto entry = [&](size_t row) {
      const auto index = static_cast<uint16_t>(rows[row / 2][row % 2] >> (16 * byte));
      return kEntryNibbles<Book>.items[index];
    };
    return uint32x4_t{entry(0), entry(1), entry(2), entry(3)};
  };
  const auto low_bytes = bits_as<Bytes>(indices.low_bytes);
  const auto high_bits = bits_as<Bytes>(indices.high_bits);
  return {four(low_bytes.low, high_bits.low), four(low_bytes.high, high_bits.high)};
}

}  // namespace packlane::kernels
