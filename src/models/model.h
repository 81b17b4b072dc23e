// A model as the pipeline sees it. It is written once against the ops, so it runs eagerly and
// traces alike.
#pragma once

#include <string>
#include <vector>

#include "models/blocks/prediction_head.h"
#include "models/source.h"

namespace packlane {

/// What a model gives, which decides its entry points.
enum class Task : uint8_t {
  /// Logits for the next token.
  kGenerate,
  /// A vector for a whole text.
  kEmbed,
  /// Scores for a query and a document.
  kRank,
};

struct Model {
  std::string architecture;
  Task task = Task::kGenerate;
  int64_t vocabulary = 0;
  int64_t trained_context = 0;
  /// For a whole text: "mean", "cls" or "last". Empty if the file names none.
  std::string pooling = {};
  std::vector<StateRequest> states = {};
  /// From i32 [rows] to the residual stream.
  models::Block embedding = nullptr;
  std::vector<models::Layer> layers = {};
  /// These two lead from the residual stream to the logits. A model that pools has no head.
  models::Block output_norm = nullptr;
  models::Block head = nullptr;
  /// It is loaded only if the source asks for it.
  std::optional<models::PredictionHead> prediction_head = {};
  /// From pooled vectors to the embeddings or the scores.
  models::Block pooled_head = nullptr;

  /// Runs tokens up to the last mixer that writes a state. Gives that layer's input, what its mixer
  /// gave, and `pass.carried`.
  [[nodiscard]] Tensors hidden(const Tensor& tokens, models::Pass& pass) const;
  /// Runs the rest. It writes no state, so a prompt needs it only for its last token.
  [[nodiscard]] Tensor finish(const Tensors& hidden, models::Pass& pass) const;
  /// The same without the head.
  [[nodiscard]] Tensor last_hidden(const Tensors& hidden, models::Pass& pass) const;
  /// Whether `finish` has layers that read the caches of earlier ones.
  [[nodiscard]] bool finish_reads_states() const;
};

/// Refuses a model with any tensor or key that would be ignored although it changes the result.
/// Errors start with the path.
Model load_model(const ModelSource& source);

}  // namespace packlane
