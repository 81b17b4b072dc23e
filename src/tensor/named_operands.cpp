#include "tensor/named_operands.h"

#include "tensor/arrays.h"

namespace packlane {

bool has_role(const Attributes& attributes, size_t operand,
              std::initializer_list<std::string_view> roles) {
  return std::ranges::count(roles, split_text(attributes.word("operands"), ',').at(operand)) > 0;
}

std::vector<size_t> updated_operands(const Op& op, const Attributes& attributes) {
  if (op.updates.empty()) {
    return {};
  }
  const std::vector<std::string> roles = split_text(attributes.word("operands"), ',');
  std::vector<size_t> operands;
  for (const std::string& role : split_text(op.updates, ',')) {
    if (const auto place = std::ranges::find(roles, role); place != roles.end()) {
      operands.push_back(place - roles.begin());
    }
  }
  return operands;
}

void require_floats(const NamedOperands<TensorSpec>& call, std::string_view role,
                    const Shape& shape) {
  if (!call.has(role)) {
    return;
  }
  require_dtype(call[role], {DType::kF32});
  if (call[role].shape != shape) {
    fail("operand ", in_quotes(role), " has shape ", call[role].shape, ", but the others call for ",
         shape);
  }
}

}  // namespace packlane
