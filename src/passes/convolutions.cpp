#include "passes/convolutions.h"

#include <algorithm>

#include "graph/retrace.h"
#include "ops/nn/filters.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

/// The packed weight of a convolution as `Filters::matrix` has it, if its blocks allow that.
std::optional<Tensor> packed_filters(const Graph& graph, const Node& convolution) {
  const Node* weight = weight_behind(graph, convolution.inputs[1]);
  if (weight == nullptr || !weight->data || !weight->outputs[0].is_packed()) {
    return std::nullopt;
  }
  const TensorSpec& spec = weight->outputs[0];
  const int64_t groups = convolution.attributes.integer("groups");
  const int64_t out = convolution.outputs[0].shape[1];
  const int64_t columns = element_count(spec.shape) / out;
  const Shape shape = groups > 1 ? Shape{groups, out / groups, columns} : Shape{out, columns};
  if (shape == spec.shape) {
    return weight_of(*weight);
  }
  if (!spec.stored_encoding().divides_rows(shape) ||
      spec.stored_order() != BlockOrder::row_major() ||
      weight->data->order() != BlockOrder::row_major()) {
    return std::nullopt;
  }
  const Tensor matrix(TensorData(shape, spec.stored_encoding(), weight->data->bytes()));
  return matrix.with_spec({shape, spec.dtype, spec.metadata});
}

}  // namespace

const Node* weight_behind(const Graph& graph, Value value) {
  const Node* node = &graph.nodes[value.node];
  while (node->op == &kReshapeOp ||
         (node->op == &kCastOp && node->outputs[0].dtype == DType::kF32)) {
    node = &graph.nodes[node->inputs[0].node];
  }
  return node->kind == NodeKind::kWeight ? node : nullptr;
}

void ConvolutionPass::run(Graph& graph) const {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) {
        return node.op == &kConvolutionOp || node.op == &kFilterProductOp;
      })) {
    return;
  }
  const auto product = [this](const Tensors& operands, const Attributes& attributes) {
    return inlines_ ? kFilterProductOp.decompose(operands, attributes)
                    : apply_op(kFilterProductOp, operands, attributes);
  };
  graph = retrace(graph, [&](const Node& node, const Tensors& operands) -> std::optional<Tensors> {
    if (node.op == &kFilterProductOp) {
      return product(operands, node.attributes);
    }
    const auto matrix = node.op == &kConvolutionOp ? packed_filters(graph, node) : std::nullopt;
    if (!matrix) {
      return std::nullopt;
    }
    Attributes attributes = node.attributes;
    attributes.emplace("channels_first", int64_t{1});
    return product({operands[0], *matrix}, attributes);
  });
}

}  // namespace packlane
