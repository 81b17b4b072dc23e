// Seeded tensors of any format.
#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <random>

#include "packlane/tensor/format.h"
#include "packlane/tensor/ops.h"

namespace packlane::testing {

inline std::vector<std::byte> bytes_of(const TensorData& data) {
  return {data.bytes().view.begin(), data.bytes().view.end()};
}

/// The largest magnitude, or a NaN if there is one.
inline float peak_of(const Tensor& x) {
  return reduce_max(reshape(abs(cast(x, DType::kF32)), {-1}), {0}).to_floats()[0];
}

inline std::vector<BlockOrder> sample_orders() {
  return {BlockOrder::row_major(), BlockOrder::input_block_major(), BlockOrder::row_tiles(8),
          BlockOrder::field_planes(32)};
}

class RandomTensors {
 public:
  explicit RandomTensors(uint32_t seed) : engine_(seed) {}

  int integer(int lowest, int highest) {
    return lowest + static_cast<int>(engine_() % static_cast<uint32_t>(highest - lowest + 1));
  }

  std::vector<std::byte> bytes(int64_t count) {
    std::vector<std::byte> values(count);
    std::ranges::generate(values, [this] { return static_cast<std::byte>(engine_()); });
    return values;
  }

  Tensor floats(const Shape& shape, float lowest = -1, float highest = 1) {
    std::vector<float> values(element_count(shape));
    for (float& value : values) {
      value = lowest + (highest - lowest) * static_cast<float>(engine_() >> 8) * 0x1p-24F;
    }
    return {shape, std::move(values)};
  }

  /// A row-major weight with values of ordinary size.
  Tensor weight(const Format& format, const Shape& shape) {
    if (format.encoding.is_dense()) {
      return cast(floats(shape), format.dtype);
    }
    if (format.validate) {
      return quantize(floats(shape), format);
    }
    const int64_t block_bytes = format.encoding.block_bytes();
    const int64_t size = stored_byte_count(shape, format.encoding);
    const std::vector<std::byte>& pool = pool_of(format);
    const int last = static_cast<int>(std::ssize(pool) / block_bytes) - 1;
    std::vector<std::byte> blocks;
    while (std::ssize(blocks) < size - format.encoding.trailer_bytes()) {
      const auto block = pool.begin() + integer(0, last) * block_bytes;
      blocks.insert(blocks.end(), block, block + block_bytes);
    }
    blocks.resize(size, kTrailerByte);
    return Tensor(TensorData(shape, format.encoding, SharedBytes::own(std::move(blocks))));
  }

 private:
  /// Repeated, it is about 1 as an f16 and 0.75 as an f32.
  static constexpr std::byte kTrailerByte{0x3f};

  static const std::vector<std::byte>& pool_of(const Format& format) {
    static std::map<std::pair<std::string, int64_t>, std::vector<std::byte>> pools;
    std::vector<std::byte>& pool = pools[{format.name, format.encoding.block_bytes()}];
    if (pool.empty()) {
      pool = RandomTensors(1).tame_blocks(format.encoding);
    }
    return pool;
  }

  /// Random bytes often hold a huge or NaN scale. Decoding them finds the blocks that do not,
  /// without knowing where a format keeps its scales.
  std::vector<std::byte> tame_blocks(const TensorEncoding& encoding) {
    constexpr int64_t kCandidates = 512;
    const int64_t block_bytes = encoding.block_bytes();
    std::vector<std::byte> kept;
    while (std::ssize(kept) < 64 * block_bytes) {
      std::vector<std::byte> raw = bytes(kCandidates * block_bytes);
      raw.resize(raw.size() + encoding.trailer_bytes(), kTrailerByte);
      const Tensor candidates(
          TensorData({kCandidates, encoding.block_elements()}, encoding, SharedBytes::own(raw)));
      const std::vector<float> peaks = reduce_max(abs(candidates), {1}).to_floats();
      for (int64_t i = 0; i < kCandidates; ++i) {
        if (peaks[i] > 0.1F && peaks[i] < 8) {
          kept.insert(kept.end(), raw.begin() + i * block_bytes,
                      raw.begin() + (i + 1) * block_bytes);
        }
      }
    }
    return kept;
  }

  std::mt19937 engine_;
};

}  // namespace packlane::testing
