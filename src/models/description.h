// The terms in which families describe themselves.
#pragma once

#include <optional>
#include <vector>

#include "models/blocks/attention.h"
#include "models/blocks/experts.h"
#include "models/blocks/feed_forward.h"
#include "models/blocks/pooled_head.h"
#include "models/blocks/rope.h"
#include "models/model.h"

namespace packlane::models {

/// The stems of a layer's norms. An empty one stands for no norm.
struct NormNames {
  std::string before_mixer = "attn_norm";
  std::string after_mixer = {};
  std::string before_feed_forward = "ffn_norm";
  std::string after_feed_forward = {};
};

/// What differs from one layer to the next.
struct LayerDescription {
  /// As the keys state them. A 0 often marks a layer of another kind.
  int64_t kv_heads = 0;
  int64_t feed_forward_width = 0;
  /// As in AttentionOptions. A layer with a window rotates by `window_rope`, if there is one.
  int64_t window = 0;
  bool rotates = true;
  bool has_mixer = true;
  bool has_feed_forward = true;
  /// Whether it has the model's experts, if there are any.
  bool has_experts = true;
  /// These take the place of the model's attention, feed-forward block and norms.
  Recipe<Mixer> mixer = nullptr;
  Recipe<Block> feed_forward = nullptr;
  std::optional<NormNames> norms = {};
  Recipe<Block> epilogue = nullptr;
};

/// The defaults are those of a pre-norm decoder such as Llama.
struct Description {
  Task task = Task::kGenerate;
  std::string pooling;
  Classifier classifier;
  /// Without those for multi-token prediction, which follow them in the file.
  std::vector<LayerDescription> layers;
  int64_t prediction_layers = 0;
  /// The first of those, if the family knows how to run it.
  std::optional<LayerDescription> prediction_layer;
  int64_t width = 0;
  int64_t trained_context = 0;
  Wiring wiring = Wiring::kSequential;
  NormSettings norm;
  NormNames norms;
  /// If set, for the norms after a block.
  std::optional<double> post_norm_epsilon;
  /// The stem of the norm after the last layer, or empty.
  std::string output_norm = "output_norm";
  /// If set, `token_embd_norm` follows the embedding.
  std::optional<NormSettings> input_norm;
  AttentionSettings attention;
  std::optional<RopeSettings> window_rope;
  FeedForwardSettings feed_forward;
  std::optional<ExpertSettings> experts;
  /// Whether a row of `position_embd` is added to each token's embedding.
  bool has_position_table = false;
  /// The rows of `token_types`, if the model may have that table. Tokens after the first
  /// `separator` get its second row, and all others its first.
  int64_t token_types = 0;
  std::optional<int64_t> separator;
  /// Its result becomes `Pass::carried`.
  std::function<SideInput(Loader& loader, int64_t vocabulary)> side_input;
  double embedding_scale = 1;
  /// Multiplies what each block adds to the residual stream.
  double residual_scale = 1;
  double logit_scale = 1;
  double logit_soft_cap = 0;
  /// Whether the file may also hold an image encoder, which is then skipped.
  bool may_hold_vision_tower = false;

  /// The model's attention, with the heads, the window and the rope of one layer.
  [[nodiscard]] AttentionSettings attention_of(const LayerDescription& layer) const;
  /// Gives each block a norm after it too, as in Gemma 2.
  void add_post_norms();
  /// Gives queries and keys a norm like the model's.
  void add_query_key_norm(QueryKeyNorm::Extent extent = QueryKeyNorm::Extent::kHead);
  /// down(activation(up(x)))
  void remove_gate(Activation activation);
  /// Lets the mixer and the feed-forward block read the same norm of the layer's input.
  void share_one_norm();
  void rotate_only_in_windows();
};

}  // namespace packlane::models
