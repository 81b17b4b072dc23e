#include "pipeline/plan.h"

#include <algorithm>

#include "base/text.h"
#include "kernels/abi/experts.h"
#include "backends/cpu/tuned_support.h"
#include "pipeline/program.h"
#include "tensor/builtin_ops.h"
#include "ops/nn/experts.h"
#include "ops/nn/fused_linear.h"
#include "ops/packed/packed_product.h"

namespace packlane {
namespace {

int64_t float_bytes(const Shape& shape) {
  return element_count(shape) * size_of(DType::kF32);
}

/// What the portable product of x with a weight, or with one matrix of a stack, stores.
int64_t portable_product_bytes(const TensorSpec& x, const TensorSpec& weight) {
  const Shape matrix(weight.shape.end() - 2, weight.shape.end());
  if (weight.is_packed() && !has_packed_product(weight)) {
    return float_bytes(matrix);
  }
  // The rows of x, transposed, and the result before it is transposed back.
  return float_bytes(x.shape) / x.shape.back() * (matrix[0] + matrix[1]);
}

int64_t expert_working_bytes(const ExpertOperands<TensorSpec>& op, bool is_tuned) {
  const Shape& gate = op.gate.weight.shape;
  if (!is_tuned) {
    // One expert is computed at a time.
    return portable_product_bytes(op.x, op.gate.weight) +
           portable_product_bytes(op.x, op.up.weight) +
           portable_product_bytes(op.x, op.down.weight);
  }
  const size_t choices = op.x.shape[0] * op.used;
  const auto prepared = [&](const TensorSpec& weight) {
    return kernels::prepared_choices_bytes(weight.stored_encoding().is_per_element(), choices,
                                           gate[0], weight.shape[2]);
  };
  const bool shares_input = kernel_object_for(op.gate.weight) == kernel_object_for(op.up.weight);
  const size_t going_up = prepared(op.gate.weight) + (shares_input ? 0 : prepared(op.up.weight));
  const size_t inner = kernels::expert_products_bytes(choices, gate[1]);
  const size_t outputs = kernels::expert_products_bytes(choices, gate[2]);
  return static_cast<int64_t>(
      std::max(going_up + inner, prepared(op.down.weight) + std::max(inner, outputs)));
}

/// What an op needs while it runs, besides its operands and results.
int64_t working_bytes(const Graph& graph, const Node& node) {
  const TensorSpecs operands = graph.input_specs(node);
  if (node.op == &kExpertsOp) {
    return expert_working_bytes(ExpertOperands<TensorSpec>::parse(operands, node.attributes),
                                node.backend == kTunedBackend);
  }
  const bool is_product = is_fused_linear(node.op);
  if (node.backend == kTunedBackend) {
    // Prepared activations are at most as large as the floats that they come from.
    return is_product ? float_bytes(operands[0].shape) : 0;
  }
  if (node.op == &kAttentionOp) {
    const Shape& cache = operands[kKeyCache].shape;
    const int64_t scores = float_bytes(operands[kQueries].shape) / cache[2] * cache[1];
    const auto decoded = [&cache](const TensorSpec& stored) {
      return stored.is_packed() ? float_bytes(cache) : 0;
    };
    return 2 * scores + decoded(operands[kKeyCache]) + decoded(operands[kValueCache]);
  }
  int64_t bytes = 0;
  for (const TensorSpec& operand : operands) {
    bytes += is_product && operand.is_packed() ? portable_product_bytes(operands[0], operand) : 0;
  }
  return bytes;
}

/// The most that is alive at once.
int64_t scratch_bytes(const Graph& graph) {
  const auto result_bytes = [&graph](NodeId id) {
    const Node& node = graph.nodes[id];
    // The other results of attention are the caches, which are updated where they lie.
    const size_t count = node.op == &kAttentionOp ? 1 : node.outputs.size();
    int64_t bytes = 0;
    for (size_t i = 0; i < count && node.kind == NodeKind::kOp; ++i) {
      bytes += node.outputs[i].stored_bytes();
    }
    return bytes;
  };
  std::vector<size_t> uses = graph.use_counts();
  for (const Graph::Update& update : graph.updates) {
    --uses[update.value.node];
  }
  int64_t alive = 0;
  int64_t peak = 0;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    alive += result_bytes(id);
    peak = std::max(peak, alive + working_bytes(graph, graph.nodes[id]));
    for (const Value input : graph.nodes[id].inputs) {
      alive -= --uses[input.node] == 0 ? result_bytes(input.node) : 0;
    }
  }
  return peak;
}

}  // namespace

MemoryPlan plan_memory(const GgufFile& file, const CompileOptions& options) {
  const auto program =
      std::make_shared<const ModelProgram>(file, options, ModelProgram::Weights::kUnread);
  return within(file.path(), [&] {
    MemoryPlan plan = {.context = program->context()};
    for (const GgufTensor& tensor : file.tensors()) {
      if (program->weight_names().contains(tensor.name)) {
        plan.weights.push_back(resolve_weight(tensor.spec, program->policy()));
      }
    }
    plan.cache_bytes = [program](int64_t context) { return program->cache_bytes(context); };
    plan.scratch_bytes =
        scratch_bytes(program->resolve(program->prefill(program->batch_tokens())).graph());
    if (program->slots() > 1) {
      plan.scratch_bytes = std::max(
          plan.scratch_bytes, scratch_bytes(program->resolve(program->decode_slots()).graph()));
    }
    return plan;
  });
}

}  // namespace packlane
