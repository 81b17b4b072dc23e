// What a model may ask for. Llama 3.1 405B has 126 layers, 128 heads of 128, and widths to 53248.
#pragma once

#include <cstdint>

namespace packlane::models {

inline constexpr int64_t kMaxLayers = 1024;
inline constexpr int64_t kMaxHeads = 1024;
inline constexpr int64_t kMaxHeadSize = 4096;
/// As in llama.cpp. Qwen3.5 has 512.
inline constexpr int64_t kMaxExperts = 1024;
/// Of a convolution. Published models have 3 or 4.
inline constexpr int64_t kMaxTaps = 64;
/// Of the embedding and of the feed-forward network.
inline constexpr int64_t kMaxWidth = int64_t{1} << 20;
inline constexpr int64_t kMaxVocabulary = int64_t{1} << 24;
/// Positions are i32, with room to add a batch.
inline constexpr int64_t kMaxContext = int64_t{1} << 30;
/// Sequences in one KV cache.
inline constexpr int64_t kMaxSlots = 64;

}  // namespace packlane::models
