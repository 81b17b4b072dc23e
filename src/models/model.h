// Models as the pipeline sees them. Each is written once against the ops, so it runs eagerly and
// traces alike.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "packlane/base/metadata.h"
#include "ops/nn/decoder_ops.h"

namespace packlane {

/// A model file, whatever its container. It need not outlive what is loaded from it.
struct ModelSource {
  std::string path;
  const Metadata* metadata = nullptr;
  std::vector<std::string> tensor_names;
  /// Called once for each tensor. Loading looks only at the spec of what it gives.
  std::function<Tensor(const std::string&)> weight;
  /// The context that the user asked for, if any. A model that cannot have one so long is refused.
  std::optional<int64_t> context;
  /// Is told of keys that are ignored although unknown, and of tensors that are skipped.
  std::function<void(std::string)> note = [](const std::string&) {};
};

struct DecoderShape {
  std::string architecture;
  int64_t layers = 0;
  int64_t width = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t vocabulary = 0;
  int64_t trained_context = 0;
  /// Of each tensor that `Decoder::hidden` gives.
  std::vector<int64_t> hidden_widths;
};

class Decoder {
 public:
  virtual ~Decoder() = default;

  [[nodiscard]] virtual const DecoderShape& shape() const = 0;
  /// From i32 [rows] to the last op that mixes rows. There is one cache for each layer.
  [[nodiscard]] virtual Tensors hidden(const Tensor& tokens, const Tensor& span,
                                       std::vector<KvCache>& caches) const = 0;
  /// The rest, to [rows, vocabulary]. It works row by row, so a prompt needs it only once.
  [[nodiscard]] virtual Tensor logits(const Tensors& hidden) const = 0;
};

/// Refuses a model with any tensor or key that would be ignored although it changes the result.
/// Errors start with the path.
std::unique_ptr<Decoder> load_decoder(const ModelSource& source);

}  // namespace packlane
