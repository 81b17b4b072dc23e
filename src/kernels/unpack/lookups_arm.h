// Table look-ups on NEON. kernels/unpack/lookups.h says what each does.
#pragma once

#include "kernels/unpack/lookup_tables.h"

namespace packlane::kernels {

PACKLANE_INLINE HalfWords load_bytes_as_halves(const void* address) {
  return bits_as<HalfWords>(vmovl_s8(load<int8x8_t>(address)));
}

PACKLANE_INLINE Words look_up_bytes(const NibbleTable& table, Words value) {
  const auto items = load<uint32x4_t>(table.items);
  return shuffle_bytes({items, items}, value);
}

PACKLANE_INLINE Words look_up_nibbles(const NibbleTable& table, Words value) {
  return look_up_bytes(table, value & 0x0f0f0f0fU);
}

/// NEON has no gather, so the entries are loaded one by one.
template <class Format>
struct Gatherer : TileBlock {
  PACKLANE_INLINE explicit Gatherer(TileBlock block) : TileBlock(block) {}

  PACKLANE_INLINE void gather(size_t n, Words (&entries)[4]) const {
    const Indices indices = Format::indices(*this, n);
    const auto low_bytes = bits_as<Bytes>(indices.low_bytes);
    const auto high_bits = bits_as<Bytes>(indices.high_bits);
    PACKLANE_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      entries[i] = {four_rows(low_bytes.low, high_bits.low, i),
                    four_rows(low_bytes.high, high_bits.high, i)};
    }
  }

 private:
  PACKLANE_INLINE static uint32x4_t four_rows(uint8x16_t low, uint8x16_t high, size_t i) {
    // Each 64 bits hold the four indices of one row.
    const uint64x2_t rows[] = {vreinterpretq_u64_u8(vzip1q_u8(low, high)),
                               vreinterpretq_u64_u8(vzip2q_u8(low, high))};
    const auto entry = [&](size_t row) {
      const auto index = static_cast<uint16_t>(rows[row / 2][row % 2] >> (16 * i));
      return kEntryWords<typename Format::Book>.items[index];
    };
    return uint32x4_t{entry(0), entry(1), entry(2), entry(3)};
  }
};

}  // namespace packlane::kernels
