// Reading the keys that many families share into a description.
#pragma once

#include "models/description.h"

namespace packlane::models {

/// The sizes and the norm, with a SiLU-gated feed-forward network and no rope.
Description read_shared_keys(Keys& keys, NormSettings::Kind norm = NormSettings::Kind::kRms,
                             std::optional<double> epsilon = {});

/// The same with a rope. Which elements of a head rotate together is in no key.
Description read_rotary_model(Keys& keys, RopePairs pairs,
                              NormSettings::Kind norm = NormSettings::Kind::kRms,
                              std::optional<double> epsilon = {});

/// Gives every layer the window that the file states, or else `fallback`. 0 is no window.
void apply_stated_window(Keys& keys, Description& model, int64_t fallback = 0);

/// Which layer of each period has no window.
enum class FullLayer : uint8_t { kLast, kFirst };

/// Gives `window` to the layers that the file's pattern names. That is a flag for each layer, or a
/// period. With a period of 0, every layer has the window.
void place_windows(Keys& keys, Description& model, int64_t window, int64_t usual_period,
                   FullLayer full = FullLayer::kLast);

/// The window of a model that must have one.
int64_t read_window(Keys& keys);

/// Gives the windowed layers the model's rope with their own base, if the file states one.
RopeSettings& add_window_rope(Keys& keys, Description& model, double usual_base);

/// Gives the model experts, in all layers but the leading dense ones. `usual` is as for
/// `read_expert_settings`.
ExpertSettings& add_experts(Keys& keys, Description& model, const RoutingOptions& usual = {});
/// The same if the file states a number of them.
void add_experts_if_stated(Keys& keys, Description& model);
/// Leaves experts only to the last layer of each period that the file states.
void interleave_experts(Keys& keys, Description& model);

/// Makes it an embedding model or a reranker, by its `pooling_type` and its tensors.
void read_pooling(Keys& keys, Description& model);

/// Refuses keys that state other sizes, another task or another rope pattern than the family has.
void require_consistent_keys(Keys& keys, const Description& model);

}  // namespace packlane::models
