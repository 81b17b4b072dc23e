// Adds a target with a block order, an op and a pass of its own, and prints a module for it.
//
// The imagined device reads weights one column of blocks at a time, and has a unit that computes
// tanh(x * transpose(weight)) in one step.
#include <packlane/hlo/emitter.h>
#include <packlane/passes/passes.h>
#include <packlane/tensor/format.h>
#include <packlane/tensor/layers.h>

#include <iostream>

namespace {

using namespace packlane;

/// It is emitted as a composite. The device's compiler matches that by name, and any other compiler
/// uses the decomposition.
const Op kTanhLayerOp = {
    .name = "tanh_layer",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      Shape shape = operands[0].shape;
      shape.back() = operands[1].shape[0];
      return {{shape}};
    },
    .decompose = [](const Tensors& operands,
                    const Attributes&) { return Tensors{tanh(linear(operands[0], operands[1]))}; },
    .reads_packed = [](const TensorSpecs&, const Attributes&,
                       size_t operand) { return operand == 1; },
};

class TanhLayerPass final : public GraphPass {
 public:
  [[nodiscard]] std::string name() const override { return "tanh-layers"; }

  void run(Graph& graph) const override {
    for (NodeId id = 0; id < graph.nodes.size(); ++id) {
      if (graph.nodes[id].name() != "tanh") {
        continue;
      }
      const Node& source = graph.nodes[graph.nodes[id].inputs[0].node];
      if (source.name() == "linear" && source.attributes.word("operands") == "x,weight") {
        // The pipeline drops the product afterwards, unless something else reads it.
        graph.replace(id, kTanhLayerOp, source.inputs);
        graph.nodes[id].backend = "tanh-unit";
      }
    }
  }
};

}  // namespace

int main() {
  TargetOptimizers::add({.name = "toy-npu",
                         .feed_order = BlockOrder::input_block_major(),
                         .passes = {std::make_shared<TanhLayerPass>()}});

  const Tensor values = sin(cast(reshape(iota(480), {5, 96}), DType::kF32));
  const Tensor weight = quantize(values, find_format("Q8_0")).named("layer.weight");
  Trace trace("main");
  const Tape tape = trace.finish({tanh(linear(trace.input({{1, 96}}), weight))});

  const ResolvedComputeGraph resolved = dag_pipeline_for("toy-npu").run(build_graph(tape));
  std::cerr << to_string(resolved.graph());
  std::cout << emit_module({resolved}).text;
  return 0;
}
