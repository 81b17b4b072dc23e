#include "pipeline/eager.h"

#include "graph/interpreter.h"
#include "packlane/tensor/ops.h"
#include "pipeline/entry_points.h"

namespace packlane {
namespace {

Tensor first_span(const Graph& graph, int64_t position, int64_t count) {
  // The span is the last argument, and any slot in it is 0.
  const auto span = std::ranges::find(graph.nodes, "span",
                                      [](const Node& node) { return node.outputs[0].identity(); });
  std::vector values = {static_cast<int32_t>(position), static_cast<int32_t>(count)};
  values.resize(span->outputs[0].shape[0]);
  return {span->outputs[0].shape, values};
}

}  // namespace

Tensor eager_logits(const GgufFile& file, const CompileOptions& options,
                    const std::vector<int32_t>& tokens) {
  const ModelProgram program(file, options);
  const int64_t rows = std::min<int64_t>(program.batch_tokens(), std::ssize(tokens));
  const Graph batch = program.resolve(trace_batch(program, rows)).graph();
  const Graph head = program.resolve(trace_head(program, batch)).graph();
  const int64_t head_rows = head.spec(head.outputs[0]).shape[0];
  const Tensor all({std::ssize(tokens)}, tokens);
  Interpreter interpreter;
  Tensors logits;
  for (int position = 0; position < all.size(0); position += static_cast<int>(rows)) {
    const int64_t count = std::min(rows, all.size(0) - position);
    const Tensors results = interpreter.run(
        batch, {gather(all, iota(rows) + position), first_span(batch, position, count)});
    for (int first = 0; first < count; first += static_cast<int>(head_rows)) {
      const int64_t taken = std::min(head_rows, count - first);
      Tensors inputs;
      // The hidden states follow the last token's logits.
      for (const Tensor& hidden : std::span(results).subspan(1)) {
        inputs.push_back(gather(hidden, iota(head_rows) + first));
      }
      inputs.push_back(first_span(head, position + first, taken));
      logits.push_back(slice(interpreter.run(head, inputs)[0], 0, 0, taken));
    }
  }
  return concat(logits, 0);
}

Tensor eager_result(const ModelProgram& program, const std::vector<int32_t>& tokens) {
  const Graph graph = trace_batch(program, std::ssize(tokens));
  return Interpreter().run(
      graph, {Tensor({std::ssize(tokens)}, tokens), first_span(graph, 0, std::ssize(tokens))})[0];
}

}  // namespace packlane
