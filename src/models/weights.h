#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>

#include "models/source.h"

namespace packlane::models {

/// A tensor that may have axes of size 1, of which writers keep different ones.
struct ShapedWeight {
  /// As f32 of `shape`. It is for use within a pass, so that the module still names the tensor.
  [[nodiscard]] Tensor floats() const;
  /// The same in its own encoding.
  [[nodiscard]] Tensor packed() const;

  Tensor stored;
  Shape shape;
};

inline std::optional<Tensor> floats_of(const std::optional<ShapedWeight>& weight) {
  return weight ? std::optional(weight->floats()) : std::nullopt;
}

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
  ShapedWeight take_shaped(const std::string& name, const Shape& shape);
  std::optional<ShapedWeight> take_shaped_if_present(const std::string& name, const Shape& shape);
  /// For a matrix whose size is in no key. A vector has one row.
  int64_t rows_of(const std::string& name);
  /// [vocabulary, width]. It has a row for each token if the file lists them, but for up to
  /// `image_tokens` at the end.
  Tensor take_token_table(const std::string& name, int64_t width, int64_t image_tokens = 0);

  /// Leaves out the tensors whose names start like this, and gives their number.
  size_t skip(std::string_view start);
  /// Leaves out the layers for multi-token prediction, with a note.
  void skip_prediction_layers(int64_t first, int64_t count);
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
