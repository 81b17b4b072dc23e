// The search that the encoders share. It finds the scales and codes of a block that have the least
// weighted squared error, and a format only says how they are packed. docs/quantize.md has the
// steps.
#pragma once

#include <span>
#include <vector>

#include "packlane/tensor/format.h"

namespace packlane::formats {

struct IntegerRange {
  int lowest;
  int highest;
};

/// value = scale * multiplier * level + offset * offset multiplier, with two multipliers for each
/// group of a block.
struct BlockModel {
  /// The levels are these integers, and a code counts from the lowest.
  IntegerRange levels = {};
  /// Or else a code is an index into this table.
  std::span<const int8_t> table = {};
  int group_size = 32;
  IntegerRange multipliers = {1, 1};
  /// With several groups, the offset is not positive and its multipliers have the same range.
  bool has_offset = false;
  /// Otherwise the scale and the offset are f16.
  bool has_power_of_two_scale = false;
  /// The error of a value x weighs sqrt(x * x + this * the mean square of its block).
  float weight_floor = 2;
};

struct FittedBlock {
  float scale = 0;
  float offset = 0;
  /// Each counts from the lowest of its range.
  std::vector<int> multipliers;
  std::vector<int> offset_multipliers;
  std::vector<int> codes;
};

/// Writes the fields of one block, which starts as zeros.
class BlockWriter {
 public:
  explicit BlockWriter(std::span<std::byte> bytes) : bytes_(bytes) {}

  /// Throws if the value is too large for an f16.
  void half(int64_t offset, float value) const;
  /// The inverse of `split_bits` on the bytes from `offset`, for the bits from `first_bit` of each
  /// number.
  void join_bits(int64_t offset, std::span<const int> numbers, int first_bit, int bits, int fields,
                 int run) const;
  void byte(int64_t offset, int value) const { bytes_[offset] |= static_cast<std::byte>(value); }

 private:
  std::span<std::byte> bytes_;
};

/// The format with an encoder, and with the fallback that llama.cpp has for it.
Format with_encoder(Format format, const BlockModel& model,
                    void (*pack)(const FittedBlock& fitted, BlockWriter block),
                    const std::string& fallback = "F16");

/// The inverses of `five_bit_codes` and of the header that `apply_k_scales` reads.
void pack_five_bit_codes(const FittedBlock& fitted, BlockWriter block, int64_t offset);
void pack_k_scales(const FittedBlock& fitted, BlockWriter block);

/// An f16 scale, then 32 codes as `split_nibbles` reads them.
void pack_scaled_nibbles(const FittedBlock& fitted, BlockWriter block);

}  // namespace packlane::formats
