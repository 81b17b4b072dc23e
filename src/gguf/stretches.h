#pragma once

#include <cstdint>
#include <functional>
#include <span>

#include "packlane/tensor/tensor.h"

namespace packlane::gguf {

/// Gives `consume` the values of a row-major tensor a stretch at a time, each with the index of its
/// first. The reference decoder makes several temporaries as large as its result.
void decode_in_stretches(
    const Tensor& stored,
    const std::function<void(int64_t first, std::span<const float> values)>& consume);

}  // namespace packlane::gguf
