#include "base/text.h"
#include "hlo/module_writer.h"

namespace packlane {

const std::optional<std::string>& ConversionContext::target() const {
  return module_.target();
}

std::string ConversionContext::type_of(const TensorSpec& spec) const {
  return module_.types().type_of(spec);
}

std::string ConversionContext::function_type(const SsaValues& operands,
                                             const TensorSpecs& results) const {
  std::vector<std::string> types;
  for (const SsaValue& operand : operands) {
    types.push_back(type_of(operand.spec));
  }
  const std::string result_types = module_.types().types_of(results);
  return text("(", join(types), ") -> ",
              results.size() == 1 ? result_types : "(" + result_types + ")");
}

SsaValues ConversionContext::emit(std::string_view operation, const TensorSpecs& results) {
  SsaValues values;
  for (const TensorSpec& spec : results) {
    values.push_back({text("%", values_++), spec});
  }
  body_ += text("    ", mlir_operands(values), values.empty() ? "" : " = ", operation, "\n");
  return values;
}

SsaValue ConversionContext::emit(std::string_view name, const SsaValues& operands,
                                 std::string_view settings, const TensorSpec& result) {
  return emit(
      text(name, " ", mlir_operands(operands), settings, " : ", function_type(operands, {result})),
      {result})[0];
}

void ConversionContext::emit_encoding_annotation(const TensorSpec& spec, std::string_view role,
                                                 size_t index) {
  const auto encoding = spec.tensor_encoding();
  if (!encoding) {
    return;
  }
  const auto identity = spec.identity();
  const auto order = spec.block_order();
  body_ += text(
      "    // tensor_encoding: ", role, "=", index, identity ? " name=" + mlir_name(*identity) : "",
      " encoding=", encoding->is_opaque() ? mlir_string(encoding->name()) : encoding->name(),
      order ? " block_order=" + order->name() : "", "\n");
}

}  // namespace packlane
