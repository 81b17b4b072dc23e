#include "comparison.h"

#include "random_tensors.h"

namespace packlane::testing {
namespace {

Tensors placeholders(Trace& trace, const Tensors& inputs) {
  Tensors traced;
  for (const Tensor& input : inputs) {
    const TensorSpec plain = {input.shape(), input.dtype()};
    traced.push_back(trace.input(input.spec().is_packed() ? input.spec() : plain));
  }
  return traced;
}

}  // namespace

Graph graph_of(const Tensors& inputs, const Function& function, const std::string& name) {
  Trace trace(name);
  return build_graph(trace.finish({function(placeholders(trace, inputs))}));
}

StableHloModule module_of(const Graph& graph, const std::optional<Target>& target,
                          const EmitOptions& options) {
  return emit_module({dag_pipeline_for(target).run(graph)}, options);
}

Tensor in_order(const Tensor& weight, BlockOrder order) {
  return weight.with_spec(weight.spec().with_block_order(order));
}

void Comparison::add(std::string name, Tensors inputs, Function function, double tolerance) {
  cases_.push_back({std::move(name), std::move(inputs), std::move(function), tolerance});
}

Graph Comparison::graph() const {
  Trace trace("main");
  Tensors outputs;
  for (const Case& one : cases_) {
    const check::Context context(one.name);
    outputs.push_back(one.function(placeholders(trace, one.inputs)));
  }
  return build_graph(trace.finish(outputs));
}

void Comparison::check(const Target& target, const EmitOptions& options) const {
  check(module_of(graph(), target, options), target);
}

void Comparison::check(const StableHloModule& module, const Target& target) const {
  CHECK(!cases_.empty());
  Tensors inputs;
  for (const Case& one : cases_) {
    inputs.insert(inputs.end(), one.inputs.begin(), one.inputs.end());
  }
  const Tensors outputs = CompiledModule(module, target).call("main", inputs);
  for (size_t i = 0; i < cases_.size(); ++i) {
    const Case& one = cases_[i];
    const check::Context context(one.name);
    const Tensor expected = one.function(one.inputs);
    CHECK_EQ(outputs[i].shape(), expected.shape());
    CHECK_EQ(outputs[i].dtype(), expected.dtype());
    const float peak = peak_of(expected);
    CHECK(std::isfinite(peak));
    CHECK_CLOSE(outputs[i].to_floats(), expected.to_floats(), one.tolerance * peak);
    if (expected.dtype() == DType::kI32) {
      CHECK_EQ(outputs[i].to_ints(), expected.to_ints());
    }
  }
}

}  // namespace packlane::testing
