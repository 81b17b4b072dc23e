// What an op is. Most programs need only ops.h; this is for passes and for ops of one's own.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "packlane/tensor/tensor.h"

namespace packlane {

struct Op;

/// An op as an attribute of another, such as the body of a loop.
struct Body {
  const Op* op;

  [[nodiscard]] std::string name() const;
  bool operator==(const Body&) const = default;
};

using Attribute = std::variant<int64_t, double, std::string, std::vector<int64_t>, TensorEncoding,
                               BlockOrder, Body>;

/// An op's settings. The getters throw if the entry is missing or has another type.
struct Attributes : std::map<std::string, Attribute, std::less<>> {
  using map::map;

  [[nodiscard]] int64_t integer(std::string_view name) const;
  [[nodiscard]] double number(std::string_view name) const;
  [[nodiscard]] const std::string& word(std::string_view name) const;
  [[nodiscard]] const std::vector<int64_t>& list(std::string_view name) const;
  [[nodiscard]] const Op& body(std::string_view name) const;
  /// The same, with a value for an entry that is missing.
  [[nodiscard]] int64_t integer(std::string_view name, int64_t if_missing) const;
  [[nodiscard]] double number(std::string_view name, double if_missing) const;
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

  // The traits below are optional. Passes, `plan` and `verify` read them.

  /// Whether row i of the results goes with row i of this operand, so that a batch's padding stays
  /// in its rows.
  bool (*is_row_wise)(const TensorSpecs& operands, const Attributes& attributes,
                      size_t operand) = nullptr;
  /// Whether the op takes an optional last operand with the role "span", and may then leave the
  /// padding rows undefined. Roles are listed in the attribute "operands", separated by commas.
  bool skips_padding = false;
  /// Whether the operands that it reads packed are matrices that it multiplies by.
  bool is_product = false;
  /// The roles of the operands that it updates in place. Their new values are its last results.
  std::string_view updates = {};
  /// The memory that the decomposition needs besides the operands and the results.
  int64_t (*scratch_bytes)(const TensorSpecs& operands, const Attributes& attributes) = nullptr;
};

/// Runs the op, or records it if a trace is active. Errors start with the op's name.
Tensors apply_op(const Op& op, const Tensors& operands, const Attributes& attributes = {});

}  // namespace packlane
