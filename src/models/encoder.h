// BERT: every token sees the whole text, and the result is a vector for the text.
#pragma once

#include <string>
#include <vector>

#include "models/blocks/blocks.h"
#include "models/model.h"

namespace packlane {

[[nodiscard]] bool is_encoder(const Metadata& metadata);

class Encoder {
 public:
  /// Refuses what `load_decoder` would.
  static Encoder load(const ModelSource& source);

  [[nodiscard]] const DecoderShape& shape() const { return shape_; }
  /// "mean", "cls" or "last"; empty if the file names none.
  [[nodiscard]] const std::string& pooling() const { return pooling_; }

  /// From i32 [rows] to the text's vector under each pooling, [3, width], and the same at length 1.
  /// The caches, one for each layer, are only working space.
  [[nodiscard]] Tensors embed(const Tensor& tokens, const Tensor& span,
                              std::vector<KvCache>& caches) const;

 private:
  struct Description;
  struct Layer {
    models::SelfAttention attention;
    models::Norm attention_norm;
    models::FeedForward feed_forward;
    models::Norm feed_forward_norm;
  };

  Encoder(const Description& model, models::Weights& weights);

  Tensor tokens_;
  Tensor positions_;
  std::optional<Tensor> token_types_;
  models::Norm input_norm_;
  std::vector<Layer> layers_;
  std::string pooling_;
  DecoderShape shape_;
};

}  // namespace packlane
