// Table look-ups on x86. kernels/unpack/lookups.h says what each does.
#pragma once

#include "kernels/unpack/lookup_tables.h"

namespace packlane::kernels {

PACKLANE_INLINE __m256i in_both_halves(const NibbleTable& table) {
  return _mm256_broadcastsi128_si256(load<__m128i>(table.items));
}

PACKLANE_INLINE HalfWords load_bytes_as_halves(const void* address) {
  return bits_as<HalfWords>(_mm_cvtepi8_epi16(_mm_cvtsi64_si128(load<int64_t>(address))));
}

#ifdef __AVX512VBMI__

// The masked forms are used because GCC 12 warns about the undefined lanes of the plain ones.
inline constexpr __mmask32 kAllBytes = 0xffffffff;
inline constexpr __mmask64 kAllWideBytes = ~__mmask64{0};

/// With this a multishift makes byte i of each lane the 8 bits from bit `first + i * step` on,
/// where `first` may be -1. Bits from outside the lane are arbitrary.
constexpr int64_t window_starts(size_t first, size_t step) {
  uint64_t starts = 0;
  PACKLANE_UNROLL
  for (size_t byte = 0; byte < 8; ++byte) {
    starts |= (byte / 4 * 32 + first + byte % 4 * step) % 64 << (8 * byte);
  }
  return static_cast<int64_t>(starts);
}

PACKLANE_INLINE __m512i bit_windows(__m512i value, size_t first, size_t step) {
  return _mm512_maskz_multishift_epi64_epi8(kAllWideBytes,
                                            _mm512_set1_epi64(window_starts(first, step)), value);
}

/// The bits of `ones` where each lane's `mask` has a 1, and those of `zeros` elsewhere.
PACKLANE_INLINE __m512i mix_bits(__m512i ones, __m512i zeros, int32_t mask) {
  return _mm512_ternarylogic_epi32(ones, zeros, _mm512_set1_epi32(mask), 0xe4);
}

PACKLANE_INLINE __m512i joined(Words low, Words high) {
  return _mm512_maskz_inserti64x4(0xff, _mm512_castsi256_si512(native(low)), native(high), 1);
}

PACKLANE_INLINE Words half_of(__m512i value, size_t half) {
  return bits_as<Words>(half == 0 ? __builtin_shufflevector(value, value, 0, 1, 2, 3)
                                  : __builtin_shufflevector(value, value, 4, 5, 6, 7));
}

PACKLANE_INLINE Words look_up_nibbles(const NibbleTable& table, Words value) {
  return bits_as<Words>(
      _mm256_maskz_permutexvar_epi8(kAllBytes, native(value), in_both_halves(table)));
}

PACKLANE_INLINE WideWords look_up_nibbles(const NibbleTable& table, WideWords value) {
  const __m512i items = _mm512_maskz_broadcast_i32x4(kAllLanes, load<__m128i>(table.items));
  return bits_as<WideWords>(
      _mm512_maskz_permutexvar_epi8(kAllWideBytes, bits_as<__m512i>(value), items));
}

PACKLANE_INLINE Words spread_fields(Words value, size_t first, size_t bits) {
  const __m256i windows = _mm256_maskz_multishift_epi64_epi8(
      kAllBytes, _mm256_set1_epi64x(window_starts(first, bits)), native(value));
  return bits_as<Words>(windows) & (((1U << bits) - 1) * kEachByte);
}

/// The low bytes of a codebook's entries, or the high ones.
template <class Book, size_t kByte>
inline constexpr auto kEntryBytes = make_table<uint8_t, Book::kEntries>(
    [](size_t entry) { return Book::kBook.entries[entry] >> (8 * kByte); });

/// The codes by 6 bits: the level number from bit 1 on, and the flag in bit `kFlagBit`.
template <class Book, size_t kFlagBit>
inline constexpr auto kCodesByWindow = make_table<uint8_t, 64>([](size_t bits) {
  const size_t level = (bits >> 1) & (Book::kLevelBits == 2 ? 3 : 7);
  return Book::kCodes.items[level + 8 * ((bits >> kFlagBit) & 1)];
});

/// One permute looks 64 indices up in a slice of 128 entries, which is far faster than a gather.
/// Each replaces only the indices that fall into its slice.
template <class Book>
PACKLANE_INLINE void look_up_entry_bytes(Indices first, Indices second, __m512i (&bytes)[2]) {
  const __m512i low = joined(first.low_bytes, second.low_bytes);
  const __m512i slices = mix_bits(joined(first.high_bits, second.high_bits), low, 0x7f7f7f7f);
  bytes[0] = low;
  bytes[1] = low;
  PACKLANE_UNROLL
  for (size_t slice = 0; slice < Book::kEntries / 128; ++slice) {
    const __mmask64 is_inside = _mm512_cmpeq_epi8_mask(
        slices, _mm512_set1_epi8(static_cast<char>(slice % 2 * 128 + slice / 2)));
    PACKLANE_UNROLL
    for (size_t byte = 0; byte < 2; ++byte) {
      const uint8_t* table =
          (byte == 0 ? kEntryBytes<Book, 0> : kEntryBytes<Book, 1>).items + slice * 128;
      bytes[byte] = _mm512_mask2_permutex2var_epi8(load<__m512i>(table), bytes[byte], is_inside,
                                                   load<__m512i>(table + 64));
    }
  }
}

/// The level numbers of two groups, one in each half of the vectors, from bit 1 of each byte on.
template <class Format>
PACKLANE_INLINE void look_up_levels(TileBlock block, size_t first_group,
                                    __m512i (&levels)[kGroupVectors]) {
  using Book = typename Format::Book;
  __m512i bytes[2];
  if constexpr (Book::kElements == 8) {
    look_up_entry_bytes<Book>(Format::indices(block, first_group),
                              Format::indices(block, first_group + 1), bytes);
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      levels[j] = bit_windows(bytes[j % 2], j / 2 * 8 - 1, 2);
    }
  } else {
    PACKLANE_UNROLL
    for (size_t four = 0; four < 2; ++four) {
      look_up_entry_bytes<Book>(Format::indices(block, 2 * first_group + four),
                                Format::indices(block, 2 * first_group + 2 + four), bytes);
      const __m512i entries[] = {mix_bits(bytes[0], _mm512_slli_epi16(bytes[1], 8), 0x00ff00ff),
                                 mix_bits(_mm512_srli_epi16(bytes[0], 8), bytes[1], 0x00ff00ff)};
      PACKLANE_UNROLL
      for (size_t j = 0; j < 4; ++j) {
        levels[4 * four + j] = bit_windows(entries[j % 2], j / 2 * 16 - 1, 4);
      }
    }
  }
}

template <class Format>
struct CodebookBlock : TileBlock {
  PACKLANE_INLINE explicit CodebookBlock(TileBlock block) : TileBlock(block) {}

  /// Two groups fill a vector. Both ask for the same work, so in the matvec the compiler does it
  /// once.
  template <class FlagsAt>
  PACKLANE_INLINE void look_up_group(const FlagsAt& flags_at, size_t index,
                                     Words (&codes)[kGroupVectors]) const {
    using Book = typename Format::Book;
    const size_t first = index / 2 * 2;
    const __m512i flags = joined(flags_at(first), flags_at(first + 1));
    __m512i levels[kGroupVectors];
    look_up_levels<Format>(*this, first, levels);
    PACKLANE_UNROLL
    for (size_t j = 0; j < kGroupVectors; ++j) {
      // One set of windows has the flags of an even vector in bit 0, and of the next in bit 4.
      const __m512i windows = mix_bits(levels[j], bit_windows(flags, j / 2 * 8, 1), 0x0e0e0e0e);
      const auto& table = j % 2 == 0 ? kCodesByWindow<Book, 0> : kCodesByWindow<Book, 4>;
      codes[j] =
          half_of(_mm512_maskz_permutexvar_epi8(kAllWideBytes, windows, load<__m512i>(table.items)),
                  index % 2);
    }
  }
};

#else

PACKLANE_INLINE Words look_up_bytes(const NibbleTable& table, Words value) {
  return shuffle_bytes(bits_as<Words>(in_both_halves(table)), value);
}

PACKLANE_INLINE Words look_up_nibbles(const NibbleTable& table, Words value) {
  return look_up_bytes(table, value & 0x0f0f0f0fU);
}

#ifdef __AVX512F__

PACKLANE_INLINE WideWords look_up_nibbles(const NibbleTable& table, WideWords value) {
  const __m512i items = _mm512_maskz_broadcast_i32x4(kAllLanes, load<__m128i>(table.items));
  return bits_as<WideWords>(_mm512_shuffle_epi8(items, native(value & 0x0f0f0f0fU)));
}

#endif

#ifdef __AVXVNNI__

template <class Format>
struct Gatherer : TileBlock {
  PACKLANE_INLINE explicit Gatherer(TileBlock block) : TileBlock(block) {}

  PACKLANE_INLINE void gather(size_t n, Words (&entries)[4]) const {
    using Book = typename Format::Book;
    const Indices indices = Format::indices(*this, n);
    const auto* table = reinterpret_cast<const int*>(kEntryWords<Book>.items);
    PACKLANE_UNROLL
    for (size_t byte = 0; byte < 4; ++byte) {
      Words places = copy_byte(indices.low_bytes, byte, 1);
      if constexpr (Book::kEntries > 256) {
        places |= copy_byte(indices.high_bits, byte, 0x100);
      }
      entries[byte] = bits_as<Words>(_mm256_i32gather_epi32(table, native(places), 4));
    }
  }
};

#else

/// Most CPUs with only AVX2 have slow gathers, so the entries are loaded one by one. An index takes
/// long to get from a vector to an address, so those that must be put together are stored for the
/// whole block first.
template <class Format>
class Gatherer : public TileBlock {
  using Book = typename Format::Book;
  static constexpr bool kIsWhole = requires(TileBlock block) { Format::whole_indices(block, 0); };
  static constexpr size_t kFours = Format::kBlockElements / Book::kElements / 4;

 public:
  static constexpr bool kHasLongGroups = true;

  PACKLANE_INLINE explicit Gatherer(TileBlock block) : TileBlock(block) {
    if constexpr (!kIsWhole) {
      PACKLANE_UNROLL
      for (size_t n = 0; n < kFours; ++n) {
        const auto [low, high] = Format::indices(block, n);
        store(&stored_[n][0], _mm256_unpacklo_epi8(native(low), native(high)));
        store(&stored_[n][4], _mm256_unpackhi_epi8(native(low), native(high)));
      }
    }
  }

  PACKLANE_INLINE void gather(size_t n, Words (&entries)[4]) const {
    __m128i halves[2][4];
    PACKLANE_UNROLL
    for (size_t row = 0; row < kLanes; ++row) {
      PACKLANE_UNROLL
      for (size_t i = 0; i < 4; ++i) {
        insert(load<int>(kEntryWords<Book>.items + index_of(n, row, i)), row % 4,
               halves[row / 4][i]);
      }
    }
    PACKLANE_UNROLL
    for (size_t i = 0; i < 4; ++i) {
      entries[i] = bits_as<Words>(_mm256_set_m128i(halves[1][i], halves[0][i]));
    }
  }

 private:
  /// The intrinsic takes only a literal lane.
  PACKLANE_INLINE static void insert(int value, size_t lane, __m128i& words) {
    switch (lane) {
      case 0:
        words = _mm_cvtsi32_si128(value);
        break;
      case 1:
        words = _mm_insert_epi32(words, value, 1);
        break;
      case 2:
        words = _mm_insert_epi32(words, value, 2);
        break;
      default:
        words = _mm_insert_epi32(words, value, 3);
    }
  }

  PACKLANE_INLINE static uint64_t field(uint64_t word, size_t first, size_t bits) {
    return first == 0 && bits % 8 == 0 ? word % (1U << bits) : __bextr_u64(word, first | bits << 8);
  }

  /// The four indices of a row share their loads, of which the entries need many.
  [[nodiscard]] PACKLANE_INLINE uint64_t index_of(size_t n, size_t row, size_t i) const {
    if constexpr (!kIsWhole) {
      constexpr size_t kPlaces[] = {0, 1, 4, 5, 2, 3, 6, 7};
      return field(stored_[n][kPlaces[row]], 16 * i, 16);
    } else if constexpr (Book::kEntries == 256) {
      return field(load<uint32_t>(Format::whole_indices(*this, n) + 4 * row), 8 * i, 8);
    } else {
      const uint8_t* word = Format::whole_indices(*this, n) + i % 2 * sizeof(Words) + 4 * row;
      return field(load<uint32_t>(word), i / 2 * 16, __builtin_ctz(Book::kEntries));
    }
  }

  alignas(Words) uint64_t stored_[kIsWhole ? 1 : kFours][kLanes];
};

#endif

#endif

}  // namespace packlane::kernels
