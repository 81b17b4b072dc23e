// How a KV cache is stored, written and read. docs/kv-cache.md has the reasons.
//
// A cache is [kv_heads, capacity, head_size]. A quantized one holds rotated vectors, and an anchor
// is subtracted from most of its keys before quantizing: the mean of a few keys before them.
#pragma once

#include <string_view>

#include "ops/nn/batch.h"

namespace packlane {

/// `type` is as `-ctk` spells it, in any letter case. Throws if it does not fit the head size.
TensorSpec kv_cache_spec(std::string_view type, const Shape& shape);

bool is_quantized_cache(const TensorSpec& cache);

/// Vectors of a head's size, turned to the axes in which the cache holds them, and back.
Tensor to_cache_axes(const Tensor& x, const TensorSpec& cache);
Tensor from_cache_axes(const Tensor& x, const TensorSpec& cache);

/// The elements or the bytes that the cache stores for vectors [count, head_size] in its axes.
Tensor encode_vectors(const Tensor& vectors, const TensorSpec& cache);

/// Both write the valid rows of [rows, kv_heads * head_size] at the positions of one sequence.
Tensor write_keys(const Tensor& cache, const Tensor& keys, const Batch& batch, bool is_ring);
Tensor write_values(const Tensor& cache, const Tensor& values, const Batch& batch, bool is_ring);

/// Both give the vectors that a cache holds, in its own axes.
Tensor read_keys(const Tensor& cache);
Tensor read_values(const Tensor& cache);

/// The positions that a ring must hold for a batch to see its windows.
int64_t least_ring_capacity(bool has_quantized_keys, int64_t window, int64_t rows);

/// i32 [capacity]: the position that each place of a ring holds when `last` is the newest. A place
/// that has not been written gets a negative one.
Tensor ring_positions(int64_t capacity, const Tensor& last);

}  // namespace packlane
