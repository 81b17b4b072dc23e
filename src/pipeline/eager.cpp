#include "pipeline/eager.h"

#include <algorithm>

#include "graph/interpreter.h"
#include "packlane/tensor/ops.h"

namespace packlane {

Tensor eager_logits(const GgufFile& file, const CompileOptions& options,
                    const std::vector<int32_t>& tokens) {
  const ModelProgram program(file, options);
  const auto count = static_cast<int32_t>(tokens.size());
  const auto span_of = [](int32_t rows) { return Tensor({2}, std::vector<int32_t>{0, rows}); };
  const Tensors prefilled = Interpreter().run(program.resolve(program.prefill(count)).graph(),
                                              {Tensor({count}, tokens), span_of(count)});
  const Graph head = program.resolve(program.head()).graph();
  const auto head_rows = static_cast<int32_t>(head.spec(head.outputs[0]).shape[0]);
  Tensors logits;
  for (int32_t first = 0; first < count; first += head_rows) {
    const int32_t rows = std::min(head_rows, count - first);
    Tensors inputs;
    // The hidden states follow the last token's logits.
    for (size_t i = 1; i < prefilled.size(); ++i) {
      inputs.push_back(gather(prefilled[i], iota(head_rows) + first));
    }
    inputs.push_back(span_of(rows));
    logits.push_back(slice(Interpreter().run(head, inputs)[0], 0, 0, rows));
  }
  return concat(logits, 0);
}

Tensor eager_result(const ModelProgram& program, const std::vector<int32_t>& tokens) {
  const auto count = static_cast<int32_t>(tokens.size());
  const Tensors inputs = {Tensor({count}, tokens), Tensor({2}, std::vector<int32_t>{0, count})};
  return Interpreter().run(program.prefill(count), inputs)[0];
}

}  // namespace packlane
