// The terms in which families describe themselves, and the keys that they share.
#pragma once

#include <optional>
#include <vector>

#include "models/blocks/attention.h"
#include "models/blocks/experts.h"
#include "models/blocks/feed_forward.h"
#include "models/blocks/norm.h"
#include "models/blocks/rope.h"
#include "models/model.h"

namespace packlane::models {

/// What differs from one layer to the next.
struct LayerDescription {
  /// As in AttentionOptions. A layer with a window rotates by `window_rope`, if there is one.
  int64_t window = 0;
  bool rotates = true;
  /// These take the place of the model's attention and feed-forward block.
  Recipe<Mixer> mixer = nullptr;
  Recipe<Block> feed_forward = nullptr;
};

/// The stems of the norms. An empty one stands for no norm.
struct NormNames {
  std::string input = {};
  std::string before_mixer = "attn_norm";
  std::string after_mixer = {};
  std::string before_feed_forward = "ffn_norm";
  std::string after_feed_forward = {};
  std::string output = "output_norm";
};

/// The defaults are those of a pre-norm decoder such as Llama.
struct Description {
  Task task = Task::kGenerate;
  std::string pooling;
  std::vector<LayerDescription> layers;
  int64_t width = 0;
  int64_t trained_context = 0;
  Wiring wiring = Wiring::kSequential;
  NormSettings norm;
  NormNames norms;
  AttentionSettings attention;
  std::optional<RopeSettings> window_rope;
  FeedForwardSettings feed_forward;
  /// They take the place of the feed-forward network.
  std::optional<ExpertSettings> experts;
  /// Whether a row of `position_embd` is added to each token's embedding.
  bool has_position_table = false;
  /// The rows of `token_types`, if the model may have that table. The first is added too.
  int64_t token_types = 0;
  double embedding_scale = 1;
  /// Multiplies what each block adds to the residual stream.
  double residual_scale = 1;
  double logit_scale = 1;
  double logit_soft_cap = 0;
  /// Whether the file may also hold an image encoder, which is then skipped.
  bool may_hold_vision_tower = false;

  /// The model's attention, with the window and the rope of one layer.
  [[nodiscard]] AttentionSettings attention_of(const LayerDescription& layer) const;
  /// Gives each block a norm after it too, as in Gemma 2.
  void add_post_norms();
};

/// The sizes and the norm, with a SiLU-gated feed-forward network and no rope.
Description read_shared_keys(Keys& keys, NormSettings::Kind norm = NormSettings::Kind::kRms,
                             std::optional<double> epsilon = {});

/// The same with RMS norms and a rope. Which elements of a head rotate together is in no key.
Description read_rotary_model(Keys& keys, RopePairs pairs, std::optional<double> epsilon = {});

/// Gives every layer the window that the file states, or else `fallback`. 0 is no window.
void apply_stated_window(Keys& keys, Description& model, int64_t fallback = 0);

/// "mean", "cls" or "last", or empty if the file names none.
std::string read_pooling(Keys& keys);

/// Refuses keys that state other sizes, another task or another rope pattern than the family has.
void require_consistent_keys(Keys& keys, const Description& model);

}  // namespace packlane::models
