// The mixers that keep a recurrent state in place of a KV cache.
#pragma once

#include "models/keys.h"
#include "models/pass.h"

namespace packlane::models {

/// LFM2's gated convolution: `shortconv.in_proj`, `.conv` and `.out_proj`.
struct ShortConvolution {
  int64_t taps = 0;

  Mixer operator()(Loader& loader, const std::string& prefix) const;
};

/// What the keys under "ssm." say.
struct StateSpaceSizes {
  explicit StateSpaceSizes(Keys& keys);

  /// Of the convolution, which takes queries, keys and values.
  [[nodiscard]] int64_t channels() const { return 2 * key_heads * key_size + value_width(); }
  [[nodiscard]] int64_t value_width() const { return value_heads * value_size; }

  int64_t taps;
  int64_t key_heads;
  int64_t key_size;
  int64_t value_heads;
  int64_t value_size;
};

/// The gated delta net of Qwen3-Next and Qwen3.5.
struct DeltaNet {
  StateSpaceSizes sizes;
  double epsilon = 0;
  /// As in DeltaRule.
  bool tiles_key_heads = false;

  Mixer operator()(Loader& loader, const std::string& prefix) const;
};

struct Mamba2 {
  StateSpaceSizes sizes;
  double epsilon = 0;

  Mixer operator()(Loader& loader, const std::string& prefix) const;
};

}  // namespace packlane::models
