// The kernels that read and write a KV cache.
#pragma once

#include "kernels/abi/common.h"

namespace packlane::kernels {

/// The attention kernel takes heads of a multiple of the first, up to the second. A head in a cache
/// of kPolarQjl counts twice.
inline constexpr size_t kHeadSizeStep = 8;
inline constexpr size_t kMaxHeadSize = 576;
/// It takes caches whose capacity is a multiple of the first, and rings of a multiple of the
/// second.
inline constexpr size_t kContextStep = 16;
inline constexpr size_t kMaxBlockKeys = 64;

// NOLINTBEGIN(performance-enum-size)

/// Which two elements of a head rotate together.
enum class Pairing : size_t { kAdjacent, kHalves };

/// How a KV cache is stored, but for its bits. kScaled is Q8_0 or Q4_0.
enum class CacheKind : size_t { kF16, kScaled, kPolar, kPolarQjl };

// NOLINTEND(performance-enum-size)

PACKLANE_BEGIN_ARGUMENTS

struct StoredCache {
  /// The kernel writes to them only if it is given keys and values.
  const uint8_t* bytes;
  CacheKind kind;
  size_t bits;
  size_t head_size;
};

/// With keys and values it writes them to the caches, and with queries it attends. With both, each
/// workgroup writes the rows that it needs itself, which pays only for a few rows.
struct Attention {
  static constexpr char kName[] = "attention";
  const float* queries;
  const float* keys;
  const float* values;
  /// Null, or of a key's size.
  const float* query_norm;
  const float* key_norm;
  double epsilon;
  const float* cosines;
  const float* sines;
  size_t rotary_pairs;
  Pairing pairing;
  float* y;
  StoredCache key_cache;
  /// Without bytes, the values are the last elements of the keys.
  StoredCache value_cache;
  size_t capacity;
  size_t is_ring;
  Sequences batch;
  size_t heads;
  size_t kv_heads;
  double scale;
  /// 0 means none, for this and for the window.
  double soft_cap;
  size_t window;
  size_t bidirectional;
  size_t is_chunked;
  /// Null, or one for each head.
  const float* sinks;
  const float* slopes;
  /// Null, or what DescribeAmxProduct wrote.
  const void* amx_product;
};

/// `places` is {source, destination, count}. A slot of the state is made of `parts` of
/// `part_bytes`. Of each, the bytes of `count` positions or a few more are copied. If
/// `position_bytes` is 0, all of it is.
struct CopySlot {
  static constexpr char kName[] = "copy_slot";
  uint8_t* state;
  const int32_t* places;
  size_t slots;
  size_t parts;
  size_t part_bytes;
  size_t position_bytes;
};

PACKLANE_END_ARGUMENTS

}  // namespace packlane::kernels
