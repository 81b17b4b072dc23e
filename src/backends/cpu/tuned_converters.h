// The fused ops as calls to the kernels of kernels/abi/abi.h.
#pragma once

#include <optional>
#include <string>

#include "base/text.h"
#include "backends/cpu/dispatch.h"
#include "backends/cpu/tuned_support.h"

namespace packlane {

/// More workgroups than workers even out their speeds, but each has a fixed cost. From 8 on, IREE
/// hands them out 8 at a time.
inline constexpr int64_t kBalancedGroups = 7;

/// The kernels of one matrix's format.
struct FormatKernels {
  explicit FormatKernels(const TensorSpec& matrix)
      : object(kernel_object_for(matrix).value_or("")),
        is_dense(matrix.stored_encoding().is_per_element()) {}

  [[nodiscard]] std::string entry(std::string_view name) const {
    return text("packlane_", object, "_", name);
  }

  std::string object;
  bool is_dense;
};

inline std::optional<SsaValue> optional_operand(const SsaValues& operands, size_t index) {
  return index < operands.size() ? std::optional(operands[index]) : std::nullopt;
}

SsaValues convert_linear(ConversionContext& context, const Node& node, const SsaValues& operands);
SsaValues convert_attention(ConversionContext& context, const Node& node, SsaValues operands);
SsaValues convert_experts(ConversionContext& context, const Node& node, const SsaValues& operands);

}  // namespace packlane
