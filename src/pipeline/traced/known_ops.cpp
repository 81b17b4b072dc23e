#include "pipeline/traced/known_ops.h"

#include <algorithm>
#include <map>

#include "graph/retrace.h"
#include "ops/nn/dense_attention.h"
#include "ops/nn/filters.h"
#include "ops/nn/fused_linear.h"
#include "ops/nn/head_linear.h"
#include "ops/packed/typed_weight.h"
#include "packlane/passes/passes.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

/// Most ops are private to their files, so they are collected from a trace that calls each one.
Tape trace_of_every_op() {
  Trace trace("ops");
  const Tensor x = trace.input({{2, 2}});
  const Tensor ids = iota(2);
  const Tensor start = full({}, 0, DType::kI32);
  const Tensor image = reshape(x, {1, 1, 2, 2});
  const Tensor row = reduce_sum(x, {0});
  return trace.finish({maximum(x + x - x, minimum(x * x, x / x)),
                       pow(x, x),
                       (ids & ids) | (ids ^ ids),
                       (ids << ids) >> ids,
                       not_equal(x, x) & less_equal(x, x),
                       exp(log(sqrt(rsqrt(x)))),
                       sin(cos(tanh(sigmoid(x)))),
                       bitcast(cast(x, DType::kI32), DType::kF32),
                       concat({transpose(x), slice(x, 0, 0, 1)}, 0),
                       slice(x, 0, 0, 2, 2),
                       pad(broadcast_to(row, {2, 2}), {1, 0}, {0, 0}),
                       gather(x, ids),
                       dynamic_update(x, 0, start, dynamic_slice(x, 0, start, 1)),
                       cumsum(x, 0),
                       top_k(x, 1).first,
                       silu(gelu(gelu_tanh(x))),
                       rms_norm(layer_norm(x, row, row, 1), row, 1),
                       matmul(x, x),
                       max_pool2d(conv2d(image, image), {1, 1}, {}),
                       from_stored_bytes(stored_bytes(x), x.spec())});
}

}  // namespace

const Op* find_program_op(std::string_view name) {
  static const std::map<std::string_view, const Op*> kOps = [] {
    std::map<std::string_view, const Op*> ops;
    for (const TapeEntry& entry : trace_of_every_op().entries) {
      if (entry.op != nullptr) {
        ops.emplace(entry.op->name, entry.op);
      }
    }
    for (const Op* op : {&kDecodeOp, &kDenseAttentionOp, &kLinearOp, &kGatedLinearOp,
                         &kHeadLinearOp, &kFilterProductOp, &kDequantizeOp, &kQuantizedMatmulOp,
                         &kQuantizedGatherOp, &kQuantizedConvolutionOp, &kUniformDequantizeOp}) {
      ops.emplace(op->name, op);
    }
    return ops;
  }();
  const auto entry = kOps.find(name);
  return entry == kOps.end() ? nullptr : entry->second;
}

Graph with_program_ops(Graph graph) {
  const auto is_foreign = [](const Node& node) {
    return node.op != nullptr && node.op->decompose != nullptr &&
           find_program_op(node.name()) != node.op;
  };
  while (std::ranges::any_of(graph.nodes, is_foreign)) {
    graph = retrace(graph, [&](const Node& node, const Tensors& operands) {
      return is_foreign(node) ? std::optional(node.op->decompose(operands, node.attributes))
                              : std::nullopt;
    });
    SharedWeightEliminationPass().run(graph);
    graph.prune();
  }
  return graph;
}

}  // namespace packlane
