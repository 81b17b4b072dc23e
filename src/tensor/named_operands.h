// Operands by role, for an op that has optional ones.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "base/text.h"
#include "packlane/tensor/op.h"

namespace packlane {

/// The operands of one call, as tensors, specs or graph values, with its attributes. The attribute
/// "operands" lists the role of each, separated by commas.
template <class T>
class NamedOperands {
 public:
  explicit NamedOperands(Attributes settings = {}) : attributes(std::move(settings)) {}

  /// Operands without that attribute have no roles.
  NamedOperands(std::vector<T> values, Attributes settings)
      : attributes(std::move(settings)), values_(std::move(values)) {
    if (!attributes.contains("operands")) {
      roles_.resize(values_.size());
      return;
    }
    roles_ = split_text(attributes.word("operands"), ',');
    if (roles_.size() != values_.size()) {
      fail("got ", values_.size(), " operands for the roles ", join(roles_));
    }
  }

  [[nodiscard]] const std::vector<T>& values() const { return values_; }
  [[nodiscard]] const std::vector<std::string>& roles() const { return roles_; }

  [[nodiscard]] bool has(std::string_view role) const {
    return std::ranges::count(roles_, role) > 0;
  }
  [[nodiscard]] size_t index_of(std::string_view role) const {
    if (!has(role)) {
      fail("operand ", in_quotes(role), " is missing");
    }
    return std::ranges::find(roles_, role) - roles_.begin();
  }
  const T& operator[](std::string_view role) const { return values_[index_of(role)]; }
  [[nodiscard]] std::optional<T> find(std::string_view role) const {
    return has(role) ? std::optional((*this)[role]) : std::nullopt;
  }

  /// Appends an operand, if there is one.
  NamedOperands& add(std::string_view role, const std::optional<T>& value) {
    if (value) {
      roles_.emplace_back(role);
      values_.push_back(*value);
      attributes["operands"] = join(roles_, ",");
    }
    return *this;
  }
  void replace(std::string_view role, T value) { values_[index_of(role)] = std::move(value); }

  Attributes attributes;

 private:
  std::vector<std::string> roles_;
  std::vector<T> values_;
};

inline Tensors apply_op(const Op& op, const NamedOperands<Tensor>& call) {
  return apply_op(op, call.values(), call.attributes);
}

/// Whether the operand with this index has one of the roles.
bool has_role(const Attributes& attributes, size_t operand,
              std::initializer_list<std::string_view> roles);

/// The operands that the op updates in place, in the order of its last results.
std::vector<size_t> updated_operands(const Op& op, const Attributes& attributes);

/// Throws unless the call lacks this role, or has f32 of this shape for it.
void require_floats(const NamedOperands<TensorSpec>& call, std::string_view role,
                    const Shape& shape);

}  // namespace packlane
