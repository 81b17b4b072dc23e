#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "models/source.h"

namespace packlane::models {

/// Hands out the tensors of a model with their shapes checked, so that the rest can be refused.
class Weights {
 public:
  explicit Weights(const ModelSource& source)
      : source_(source), untaken_(source.tensor_names.begin(), source.tensor_names.end()) {}

  [[nodiscard]] bool has(const std::string& name) const {
    return untaken_.contains(name) || taken_.contains(name);
  }
  Tensor take(const std::string& name, const Shape& shape);
  std::optional<Tensor> take_if_present(const std::string& name, const Shape& shape);
  /// [vocabulary, width]. It has a row for each token if the file lists them, but for up to
  /// `image_tokens` at the end.
  Tensor take_token_table(const std::string& name, int64_t width, int64_t image_tokens = 0);

  /// Leaves out the tensors of an image encoder and its projector, with a note.
  void skip_vision_tower();
  void refuse_untaken() const;

 private:
  Tensor take_any_shape(const std::string& name);

  const ModelSource& source_;
  std::set<std::string> untaken_;
  std::map<std::string, Tensor> taken_;
};

}  // namespace packlane::models
