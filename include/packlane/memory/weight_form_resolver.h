#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

#include "packlane/memory/weight_policy.h"

namespace packlane {

/// kPacked is any weight that keeps its stored encoding, a Dense one included.
enum class Residency : uint8_t { kPacked, kWidened };

/// "packed", "widened"
std::string_view name_of(Residency residency);

struct WeightForm {
  TensorEncoding encoding;
  /// Decided only for rank-2 block-quantized weights.
  std::optional<BlockOrder> order;
  Residency residency;
  /// One line.
  std::string reason;
};

/// Keeps what a kernel takes, and widens the rest to F32.
class WeightFormResolver {
 public:
  explicit WeightFormResolver(WeightPolicy policy) : policy_(std::move(policy)) {}

  /// Under a strict profile it throws instead of widening, naming the tensor and the bytes.
  [[nodiscard]] WeightForm resolve(const TensorSpec& stored) const;

 private:
  [[nodiscard]] WeightForm kept(const TensorSpec& stored) const;
  [[nodiscard]] WeightForm widened(const TensorSpec& stored) const;

  WeightPolicy policy_;
};

}  // namespace packlane
