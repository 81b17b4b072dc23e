#include "hlo/regions.h"

#include "base/text.h"
#include "hlo/module_writer.h"

namespace packlane {
namespace {

void emit_region_return(ConversionContext& context, const SsaValues& values) {
  context.emit(text("stablehlo.return ", mlir_operands(values), " : ",
                    context.module().types().types_of(specs_of(values))),
               {});
}

}  // namespace

SsaValues emit_while(ConversionContext& context, const SsaValues& initial, const SsaValue& end,
                     const std::function<SsaValues(const SsaValues&)>& body) {
  SsaValues current;
  std::vector<std::string> bindings;
  for (const SsaValue& value : initial) {
    // No other loop of the function starts at the same place in its text.
    current.push_back({text("%loop", context.body().size(), ".", current.size()), value.spec});
    bindings.push_back(text(current.back().name, " = ", value.name));
  }
  SsaValues results =
      context.emit(text("stablehlo.while(", join(bindings),
                        ") : ", context.module().types().types_of(specs_of(initial)), " cond {"),
                   specs_of(initial));
  emit_region_return(
      context, {context.emit("stablehlo.compare LT,", {current[0], end}, "", {{}, DType::kBool})});
  context.emit("} do {", {});
  emit_region_return(context, body(current));
  context.emit("}", {});
  return results;
}

}  // namespace packlane
