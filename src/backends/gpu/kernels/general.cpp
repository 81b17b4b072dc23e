#include "backends/gpu/kernels/general.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "hlo/mlir_text.h"
#include "hlo/module_writer.h"
#include "tensor/arrays.h"

namespace packlane::gpu {
namespace {

/// With a reduction's own scratch, this many words fit the least shared memory of any profile.
constexpr int64_t kMostReducedElements = 3072;

TensorFunction function_of(const Node& node) {
  return [&node](const Tensors& operands) { return apply_op(*node.op, operands, node.attributes); };
}

Shape one_row(Shape shape) {
  shape[0] = 1;
  return shape;
}

bool operand_has_rows(const Node& node, const TensorSpecs& operands, size_t index) {
  return node.op->is_row_wise(operands, node.attributes, index) && operands[index].rank() > 0 &&
         operands[index].shape[0] == node.outputs[0].shape[0];
}

bool can_go_by_rows(const Node& node, TensorSpecs operands) {
  if (node.op->is_row_wise == nullptr || node.op->is_product || node.outputs[0].rank() < 2 ||
      !operand_has_rows(node, operands, 0)) {
    return false;
  }
  const TensorSpecs whole = operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operand_has_rows(node, whole, i)) {
      operands[i].shape[0] = 1;
    }
  }
  return reduced_elements(function_of(node), operands) <= kMostReducedElements;
}

/// What the function gives for these operands, without computing it.
TensorSpecs result_specs(ConversionContext& context, const TensorFunction& function,
                         const SsaValues& operands) {
  Launch unused(context, {1});
  Arrays inputs;
  for (const SsaValue& operand : operands) {
    inputs.push_back({operand.spec, nullptr});
  }
  TensorSpecs specs;
  for (const Array& result : evaluate_alone(unused, function, inputs)) {
    specs.push_back(result.spec);
  }
  return specs;
}

}  // namespace

SsaValues emit_by_elements(ConversionContext& context, std::string_view name,
                           const TensorFunction& function, const SsaValues& operands) {
  int64_t most_words = 0;
  for (const TensorSpec& result : result_specs(context, function, operands)) {
    most_words = std::max(most_words, divide_up(result.stored_bytes(), 4));
  }
  Launch launch(context, {divide_up(most_words, profile_of(context).threads)});
  Arrays inputs;
  for (const SsaValue& operand : operands) {
    inputs.push_back(window_of(launch.read(operand), operand.spec.shape));
  }
  const Scalar word = launch.workgroup(0) * launch.threads() + launch.thread();
  for (const Array& result : evaluate_alone(launch, function, inputs)) {
    const Buffer output = launch.write({result.spec.shape, result.spec.dtype});
    const int64_t words = divide_up(result.spec.stored_bytes(), 4);
    when(less(word, words), [&] { output.store(word, word_of(result, minimum(word, words - 1))); });
  }
  return launch.finish(name);
}

SsaValues emit_by_rows(ConversionContext& context, std::string_view name, int64_t rows,
                       const TensorFunction& function, const std::vector<RowOperand>& operands) {
  Launch launch(context, {rows});
  const Scalar row = launch.workgroup(0);
  Arrays inputs;
  for (const auto& [value, has_rows] : operands) {
    const Shape shape = has_rows ? one_row(value.spec.shape) : value.spec.shape;
    inputs.push_back(
        window_of(launch.read(value), shape, has_rows ? row * element_count(shape) : 0));
  }
  for (const Array& result : evaluate_together(launch, function, inputs)) {
    Shape shape = result.spec.shape;
    shape[0] = rows;
    store_together(launch, result, launch.write({shape, result.spec.dtype}), row);
  }
  return launch.finish(name);
}

std::vector<RowOperand> row_operands(const Node& node, const SsaValues& operands) {
  std::vector<RowOperand> marked;
  marked.reserve(operands.size());
  for (size_t i = 0; i < operands.size(); ++i) {
    marked.push_back({operands[i], operand_has_rows(node, specs_of(operands), i)});
  }
  return marked;
}

const Kernel* general_kernel(const Node& node, const TensorSpecs& operands) {
  static const Kernel kByElements = {
      nullptr, [](ConversionContext& context, const Node& call, const SsaValues& values) {
        return emit_by_elements(context, call.name(), function_of(call), values);
      }};
  static const Kernel kByRows = {
      nullptr, [](ConversionContext& context, const Node& call, const SsaValues& values) {
        return emit_by_rows(context, call.name(), call.outputs[0].shape[0], function_of(call),
                            row_operands(call, values));
      }};
  // IREE does these without a kernel.
  const std::string_view name = node.name();
  if (name == "reshape" || name == "full" || name == "barrier" || name == "valid_rows") {
    return nullptr;
  }
  const std::optional<int64_t> reduced =
      node.op->updates.empty() ? reduced_elements(function_of(node), operands) : std::nullopt;
  if (!reduced) {
    return nullptr;
  }
  // In a decomposition, each element would repeat a reduction that many elements share.
  if (reduced == 0 || node.op->decompose == nullptr) {
    return &kByElements;
  }
  return can_go_by_rows(node, operands) ? &kByRows : nullptr;
}

}  // namespace packlane::gpu
