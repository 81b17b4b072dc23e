#pragma once

#include <memory>
#include <set>

#include "models/encoder.h"
#include "models/model.h"
#include "packlane/memory/weight_policy.h"
#include "packlane/pipeline/compile.h"
#include "packlane/trace/trace.h"

namespace packlane {

/// A model with every option settled, and the functions that can be traced from it.
class ModelProgram {
 public:
  enum class Weights : uint8_t {
    kResolved,
    /// None is read, so one that would be widened keeps its encoding.
    kUnread,
  };

  ModelProgram(const GgufFile& file, const CompileOptions& options,
               Weights weights = Weights::kResolved);

  [[nodiscard]] const Target& target() const { return target_; }
  [[nodiscard]] const WeightPolicy& policy() const { return policy_; }
  [[nodiscard]] const DecoderShape& shape() const {
    return encoder_ ? encoder_->shape() : decoder_->shape();
  }
  /// Empty for a model that generates text.
  [[nodiscard]] const std::optional<Encoder>& encoder() const { return encoder_; }
  [[nodiscard]] int64_t context() const { return context_; }
  [[nodiscard]] int64_t slots() const { return options_.slots; }
  /// What loading ignored or skipped, one line for each.
  [[nodiscard]] const std::vector<std::string>& notes() const { return notes_; }
  /// The file's tensors, without those that were skipped.
  [[nodiscard]] const std::set<std::string>& weight_names() const { return weight_names_; }
  /// The rows of a prefill.
  [[nodiscard]] int64_t batch_tokens() const;
  /// The size of the KV cache if the context had another length.
  [[nodiscard]] int64_t cache_bytes(int64_t context) const;

  /// (tokens [rows], span) to (logits of the last valid row [1, vocabulary], hidden states...).
  /// For an encoder it is named `embed`, and gives what `Encoder::embed` does.
  [[nodiscard]] Graph prefill(int64_t rows) const;
  /// (token [1], span) to logits [1, vocabulary]. An encoder lacks this and what follows.
  [[nodiscard]] Graph decode() const;
  /// (tokens [slots], span with a slot for each row) to logits [slots, vocabulary]
  [[nodiscard]] Graph decode_slots() const;
  /// (source slot, destination slot, count) to nothing
  [[nodiscard]] Graph copy_slot() const;
  /// (hidden states..., span) to logits [rows, vocabulary]
  [[nodiscard]] Graph head() const;

  /// Under a strict profile, it throws if a weight would be decoded.
  [[nodiscard]] ResolvedComputeGraph resolve(Graph graph) const;

 private:
  [[nodiscard]] ResolvedComputeGraph run_passes(Graph graph) const;
  [[nodiscard]] TensorSpec cache_spec(const std::string& type, int64_t context) const;
  std::vector<KvCache> cache_states(Trace& trace) const;
  Tensor sequence_span(Trace& trace, int64_t rows) const;
  Tensors run_layers(Trace& trace, const Tensor& tokens, const Tensor& span) const;

  CompileOptions options_;
  Target target_;
  WeightPolicy policy_;
  std::unique_ptr<Decoder> decoder_;
  std::optional<Encoder> encoder_;
  std::vector<std::string> notes_;
  std::set<std::string> weight_names_;
  int64_t context_ = 0;
};

}  // namespace packlane
