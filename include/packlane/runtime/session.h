#pragma once

#include <optional>
#include <span>

#include "packlane/runtime/sequence_memory.h"

namespace packlane {

/// Runs tokens through a module's entry points. Each slot is a sequence of its own, and each call
/// goes on from what `memory()` says that the slot holds. One thread may use it at a time.
class Session {
 public:
  struct Row {
    int64_t slot;
    int32_t token;
  };

  /// What one call of `prefill` gave.
  struct Prefilled {
    int64_t slot;
    int64_t position;
    int64_t count;
    /// f32 [1, vocabulary], after the last token.
    Tensor logits;
    Tensors hidden;
  };

  struct Decoded {
    /// f32 [rows, vocabulary]
    Tensor logits;
    /// For `draft`: the f32 [rows, width] that they come from, in a module with a prediction head.
    std::optional<Tensor> hidden = std::nullopt;
  };

  /// The module must outlive the session.
  Session(Manifest manifest, Module& module);

  [[nodiscard]] const Manifest& manifest() const { return manifest_; }
  [[nodiscard]] SequenceMemory& memory() { return memory_; }
  /// The most tokens that one call of `prefill` runs.
  [[nodiscard]] int64_t batch_tokens() const;
  /// The most rows that one call of `decode` runs. Those beyond the slots are room for drafts.
  [[nodiscard]] int64_t step_rows() const;
  [[nodiscard]] bool has_prediction_head() const;

  /// Runs all the tokens, and gives f32 [1, vocabulary] after the last.
  Tensor append(int64_t slot, std::span<const int32_t> tokens);
  /// Runs as many of the tokens as one batch takes.
  Prefilled prefill(int64_t slot, std::span<const int32_t> tokens);
  /// f32 [rows, vocabulary] after a few of the batch's tokens, from `first` on. It must come before
  /// the slot's next write.
  Tensor logits(const Prefilled& batch, int64_t first);
  /// Runs rows in one pass over the weights. Rows of one slot follow each other in its sequence.
  Decoded decode(std::span<const Row> rows);
  /// What the prediction head expects after a token at a position, given the hidden state before
  /// it. The position must lie past the tokens of the slot, which stay as they are.
  Decoded draft(Row row, int64_t position, const Tensor& hidden);

  /// For an embedding model or a reranker: the results of `embed` or `rank`, which docs/targets.md
  /// describes.
  Tensors embed(std::span<const int32_t> tokens);
  /// The same for as many of the first texts as one call takes, which is at least one. Their rows
  /// follow each other in each result.
  Tensors embed_some(std::span<const std::vector<int32_t>> texts);

 private:
  /// Pads the inputs with rows of zeros, and checks the shapes of the results.
  Tensors call(std::string_view name, Tensors inputs);
  Tensors write(std::string_view name, int64_t slot, std::span<const int32_t> tokens);
  void check_tokens(std::span<const int32_t> tokens, int64_t position) const;
  [[nodiscard]] Tensor span_for(std::string_view name, int64_t slot, int64_t position,
                                int64_t count) const;

  Manifest manifest_;
  Module& module_;
  SequenceMemory memory_;
};

}  // namespace packlane
