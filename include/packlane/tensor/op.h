// What an op is. Most programs need only ops.h; this is for passes and for ops of one's own.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "packlane/tensor/tensor.h"

namespace packlane {

using Attribute =
    std::variant<int64_t, double, std::string, std::vector<int64_t>, TensorEncoding, BlockOrder>;

/// An op's settings. The getters throw if the entry is missing or has another type.
struct Attributes : std::map<std::string, Attribute, std::less<>> {
  using map::map;

  [[nodiscard]] int64_t integer(std::string_view name) const;
  [[nodiscard]] double number(std::string_view name) const;
  [[nodiscard]] const std::string& word(std::string_view name) const;
  [[nodiscard]] const std::vector<int64_t>& list(std::string_view name) const;
  /// False if missing.
  [[nodiscard]] bool flag(std::string_view name) const;
};

using TensorSpecs = std::vector<TensorSpec>;

/// An op is identified by its address, so define it once, with static lifetime.
struct Op {
  std::string_view name;
  /// Checks the operands and gives the results' specs.
  TensorSpecs (*infer)(const TensorSpecs& operands, const Attributes& attributes) = nullptr;
  /// The op in terms of other ops. It becomes the decomposition of a `stablehlo.composite`, and
  /// runs eagerly unless there is an `evaluate`.
  Tensors (*decompose)(const Tensors& operands, const Attributes& attributes) = nullptr;
  /// Computes results that match `results` from operands that have values.
  Tensors (*evaluate)(const Tensors& operands, const Attributes& attributes,
                      const TensorSpecs& results) = nullptr;
  /// Whether the op reads this operand packed. Any other packed operand is decoded for it.
  bool (*reads_packed)(const TensorSpecs& operands, const Attributes& attributes,
                       size_t operand) = nullptr;
};

/// Runs the op, or records it if a trace is active. Errors start with the op's name.
Tensors apply_op(const Op& op, const Tensors& operands, const Attributes& attributes = {});

}  // namespace packlane
