// The pre-norm decoder that families describe themselves in terms of.
#pragma once

#include <memory>

#include "models/blocks.h"
#include "models/keys.h"
#include "models/rope.h"

namespace packlane::models {

struct TransformerDescription {
  int64_t layers = 0;
  int64_t width = 0;
  int64_t feed_forward_width = 0;
  int64_t trained_context = 0;
  double norm_epsilon = 0;
  AttentionSettings attention;
  RopeSettings rope;
  Activation activation = nullptr;
};

/// Reads the keys that all families share. Rope and activation are left for the family to fill in.
TransformerDescription read_shared_keys(Keys& keys);

std::unique_ptr<Decoder> make_transformer(const std::string& architecture,
                                          const TransformerDescription& description,
                                          Weights& weights);

}  // namespace packlane::models
