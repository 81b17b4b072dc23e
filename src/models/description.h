// The pre-norm decoder that families describe themselves in terms of, and the keys they share.
#pragma once

#include <optional>
#include <vector>

#include "models/blocks/blocks.h"
#include "models/blocks/experts.h"
#include "models/keys.h"
#include "models/blocks/rope.h"

namespace packlane::models {

/// What may differ from one layer to the next.
struct LayerDescription {
  /// As in AttentionOptions. A layer with a window rotates by `window_rope`, if there is one.
  int64_t window = 0;
  bool rotates = true;
};

struct TransformerDescription {
  std::vector<LayerDescription> layers;
  int64_t width = 0;
  int64_t trained_context = 0;
  NormSettings norm;
  /// Whether the output of the attention, and that of the feed-forward network, is normalised too.
  bool has_post_norms = false;
  AttentionSettings attention;
  FeedForwardSettings feed_forward;
  /// They take the place of the feed-forward network.
  std::optional<ExpertSettings> experts;
  /// The inner width of one more expert, which every token goes through, or 0.
  int64_t shared_expert_width = 0;
  /// Without it, a table with a row for each position is added to the embedding.
  std::optional<RopeSettings> rope;
  std::optional<RopeSettings> window_rope;
  double embedding_scale = 1;
  /// Multiplies what each block adds to the residual stream.
  double residual_scale = 1;
  double logit_scale = 1;
  double logit_soft_cap = 0;
  /// Whether the file may also hold an image encoder, which is then skipped.
  bool may_hold_vision_tower = false;
};

/// The sizes and the norm, with a SiLU-gated feed-forward network and no rope.
TransformerDescription read_shared_keys(Keys& keys,
                                        NormSettings::Kind norm = NormSettings::Kind::kRms,
                                        std::optional<double> epsilon = {});

/// The same with RMS norms and a rope. Which elements of a head rotate together is in no key.
TransformerDescription read_rotary_model(Keys& keys, RopePairs pairs,
                                         std::optional<double> epsilon = {});

/// Gives every layer the window that the file states, or else `fallback`. 0 is no window.
void apply_stated_window(Keys& keys, TransformerDescription& model, int64_t fallback = 0);

/// Refuses keys that state other sizes or another rope pattern than the family has.
void require_consistent_keys(Keys& keys, const TransformerDescription& model);

}  // namespace packlane::models
