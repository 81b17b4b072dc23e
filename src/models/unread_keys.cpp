#include "models/unread_keys.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace packlane::models {
namespace {

/// At 0, each of these keys switches its feature off.
constexpr auto kFeatureSwitches = std::to_array<std::string_view>(
    {"attention.clamp_kqv", "attention.max_alibi_bias", "attention.scale",
     "attention.shared_kv_layers", "attn_logit_softcapping", "expert_count",
     "final_logit_softcapping", "rope.scaling.alpha"});

/// These change nothing at 1, and writers give 0 for one that does not apply.
constexpr auto kMultipliers =
    std::to_array<std::string_view>({"embedding_scale", "logit_scale", "residual_scale"});

/// Converters copy these from a checkpoint's config whether or not the model uses them. Each entry
/// is the start of a name.
constexpr auto kIdleStems = std::to_array<std::string_view>(
    {"attention.layer_norm_", "attention.sliding_window", "classifier.", "expert_",
     "leading_dense_block_count", "mm.", "n_deepstack_layers", "rope.", "ssm.",
     "tensor_data_layout", "use_parallel_residual", "vision.", "vocab_size"});

}  // namespace

void check_unread_keys(Keys& keys, const ModelSource& source) {
  constexpr std::string_view kCause = "this architecture does not support it";
  for (const std::string& name : keys.unread()) {
    if (std::ranges::count(kFeatureSwitches, name) > 0) {
      keys.require(name, 0, kCause);
    } else if (std::ranges::count(kMultipliers, name) > 0 && keys.number(name) != 0) {
      keys.require(name, 1, kCause);
    }
  }
  for (const std::string_view stem : kIdleStems) {
    keys.ignore_all(stem);
  }
  if (const std::vector<std::string> unknown = keys.unread(); !unknown.empty()) {
    source.note(text("the architecture has no use for key ", in_quotes(unknown[0]),
                     unknown.size() > 1 ? text(" and ", unknown.size() - 1, " more") : "",
                     ", so it is ignored"));
  }
}

}  // namespace packlane::models
