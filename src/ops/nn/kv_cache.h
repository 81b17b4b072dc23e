// How a KV cache is stored, written and read. docs/kv-cache.md has the reasons.
//
// A cache is [kv_heads, context, head_size]. A quantized one holds rotated vectors, and most of its
// keys are stored less an anchor: the mean of a few keys before them.
#pragma once

#include <string_view>

#include "packlane/tensor/tensor.h"

namespace packlane {

/// `type` is as `-ctk` spells it, in any letter case. Throws if it does not fit the head size.
TensorSpec kv_cache_spec(std::string_view type, const Shape& shape);

bool is_quantized_cache(const TensorSpec& cache);

/// Vectors of a head's size, turned to the axes in which the cache holds them, and back.
Tensor to_cache_axes(const Tensor& x, const TensorSpec& cache);
Tensor from_cache_axes(const Tensor& x, const TensorSpec& cache);

struct WrittenCache {
  Tensor cache;
  /// What it now holds, in its own axes.
  Tensor vectors;
};

/// Both write the valid rows of a batch [rows, kv_heads * head_size] at the positions of the span.
WrittenCache write_keys(const Tensor& cache, const Tensor& batch, const Tensor& span);
WrittenCache write_values(const Tensor& cache, const Tensor& batch, const Tensor& span);

}  // namespace packlane
