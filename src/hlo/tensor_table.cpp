#include "hlo/tensor_table.h"

#include "base/text.h"

namespace packlane {
namespace {

const TensorData& weight_data(const Node& weight) {
  if (!weight.data) {
    fail("a weight has no data");
  }
  return *weight.data;
}

}  // namespace

std::string global_symbol(std::string_view name) {
  return "@" + mlir_name(text("tensor.", name));
}

bool TensorTable::declare(const std::string& name, const TensorSpec& spec, const void* source) {
  if (name.empty()) {
    fail("a tensor of ", to_string(spec), " has an empty name");
  }
  const auto [known, is_new] = tensors_.try_emplace(name, spec);
  if (sources_.try_emplace(name, source).first->second != source ||
      to_string(known->second) != to_string(spec)) {
    fail("two different tensors are named ", in_quotes(name), ": ", to_string(known->second),
         " and ", to_string(spec));
  }
  return is_new;
}

std::string TensorTable::literal(const Node& weight) const {
  const TensorSpec& spec = weight.outputs[0];
  const TensorData data = weight_data(weight).reordered(spec.stored_order());
  return text(mlir_elements(data.bytes().view, spec), " : ", types_.type_of(spec));
}

std::optional<std::string> TensorTable::add_weight(const Node& node) {
  const TensorSpec& spec = node.outputs[0];
  const void* source = weight_data(node).bytes().view.data();
  std::optional<std::string> key = spec.identity();
  if (!key) {
    if (!spec.is_packed() && spec.stored_bytes() <= kLargestConstant) {
      return std::nullopt;
    }
    key = invented_names_
              .try_emplace({source, to_string(spec)}, text("unnamed.", invented_names_.size()))
              .first->second;
  }
  if (!declare(*key, spec, source)) {
    return key;
  }
  const std::string global = text("  util.global private ", global_symbol(*key), " = ");
  if (options_.weights == WeightPlacement::kInline ||
      (options_.weights == WeightPlacement::kBySize &&
       spec.stored_bytes() <= options_.inline_limit)) {
    weight_globals_ += text(global, literal(node), "\n");
    return key;
  }
  parameters_.push_back({*key, spec, weight_data(node)});
  if (options_.weights != WeightPlacement::kArguments) {
    weight_globals_ +=
        text(global, "#flow.parameter.named<\"model\"::", mlir_string(*key), ", ",
             mlir_dictionary(encoding_facts(spec)), "> : ", types_.type_of(spec), "\n");
  }
  return key;
}

std::string TensorTable::add_state(const TensorSpec& spec, bool is_global) {
  std::string name = spec.identity().value_or("");
  if (declare(name, spec, &state_globals_) && is_global) {
    const char* zeros = is_float(spec.dtype) && !spec.is_packed() ? "dense<0.0>" : "dense<0>";
    state_globals_ += text("  util.global private mutable ", global_symbol(name), " = ", zeros,
                           " : ", types_.type_of(spec), "\n");
  }
  return name;
}

std::string TensorTable::add_input(const TensorSpec& spec) {
  const auto name = spec.identity();
  if (!name) {
    return "";
  }
  // An input without an encoding has no layout to list, and its shape may differ by function.
  if (spec.tensor_encoding()) {
    declare(*name, spec, nullptr);
  }
  return text(" {packlane.name = ", mlir_string(*name), "}");
}

std::vector<std::string> TensorTable::module_attributes() const {
  std::vector<std::string> attributes;
  for (const auto& [attribute, facts_of] : {std::pair("skainet.tensor_layouts", &layout_facts),
                                            std::pair("packlane.decisions", &decision_facts)}) {
    std::vector<std::string> entries;
    for (const auto& [name, spec] : tensors_) {
      if (const LayoutFacts facts = facts_of(spec); !facts.empty()) {
        entries.push_back(text("    ", mlir_string(name), " = ", mlir_dictionary(facts)));
      }
    }
    if (!entries.empty()) {
      attributes.push_back(text("  ", attribute, " = {\n", join(entries, ",\n"), "\n  }"));
    }
  }
  return attributes;
}

}  // namespace packlane
