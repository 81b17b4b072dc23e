#include "ops/primitive/loops.h"

#include <algorithm>

#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

void append_all(Tensors& to, std::span<const Tensor> tensors) {
  to.insert(to.end(), tensors.begin(), tensors.end());
}

TensorSpecs infer_loop(const TensorSpecs& operands, const Attributes& attributes) {
  const TensorSpecs inputs(operands.begin(), operands.end() - 1);
  TensorSpecs results = attributes.body("body").infer(inputs, attributes);
  const auto is_alike = [](const TensorSpec& a, const TensorSpec& b) {
    return a.shape == b.shape && a.dtype == b.dtype;
  };
  if (results.empty() || results.size() > inputs.size() ||
      !std::equal(results.rbegin(), results.rend(), inputs.rbegin(), is_alike) ||
      !is_alike(results[0], {{}, DType::kI32}) || !is_alike(results[0], operands.back())) {
    fail("the body must give an i32 index and the carried values as it takes them");
  }
  return results;
}

Tensors evaluate_loop(const Tensors& operands, const Attributes& attributes,
                      const TensorSpecs& results) {
  Tensors inputs(operands.begin(), operands.end() - 1);
  const auto index = inputs.end() - std::ssize(results);
  for (const int32_t end = operands.back().to_ints()[0]; index->to_ints()[0] < end;) {
    std::ranges::copy(apply_op(attributes.body("body"), inputs, attributes), index);
  }
  return {index, inputs.end()};
}

/// The attribute "scan_counts" says how many of the operands are fixed, sequences and outputs.
Tensors decompose_scan_step(const Tensors& operands, const Attributes& attributes) {
  const std::vector<int64_t>& counts = attributes.list("scan_counts");
  const std::span<const Tensor> all = operands;
  const Tensor& index = all[counts[0] + counts[1]];
  const auto outputs = all.subspan(counts[0] + counts[1] + 1, counts[2]);
  Tensors inputs(all.begin(), all.begin() + counts[0]);
  for (const Tensor& sequence : all.subspan(counts[0], counts[1])) {
    inputs.push_back(dynamic_slice(sequence, 0, index, 1));
  }
  append_all(inputs, {outputs.end(), all.end()});
  Attributes settings = attributes;
  for (const char* name : {"body", "scan_body", "scan_counts"}) {
    settings.erase(name);
  }
  Tensors results = apply_op(attributes.body("scan_body"), inputs, settings);
  for (size_t i = 0; i < outputs.size(); ++i) {
    results[i] = dynamic_update(outputs[i], 0, index, results[i]);
  }
  results.insert(results.begin(), index + 1);
  return results;
}

const Op kScanStepOp = {
    .name = "scan_step",
    .infer =
        [](const TensorSpecs& operands, const Attributes& attributes) {
          const std::vector<int64_t>& counts = attributes.list("scan_counts");
          return TensorSpecs(operands.begin() + counts[0] + counts[1], operands.end());
        },
    .decompose = decompose_scan_step,
    .reads_packed = any_operand,
};

}  // namespace

const Op kLoopOp = {
    .name = "loop", .infer = infer_loop, .evaluate = evaluate_loop, .reads_packed = any_operand};

Tensors loop(const Op& body, const Attributes& attributes, const Tensors& fixed,
             const Tensor& start, const Tensor& end, const Tensors& carried) {
  Tensors operands = fixed;
  operands.push_back(start);
  append_all(operands, carried);
  operands.push_back(end);
  Attributes settings = attributes;
  settings["body"] = Body{&body};
  const Tensors results = apply_op(kLoopOp, operands, settings);
  return {results.begin() + 1, results.end()};
}

Tensors scan(const Op& step, const Attributes& attributes, const Tensors& fixed,
             const Tensors& sequences, const Tensors& carried, const Tensor& count) {
  const int64_t rows = sequences.at(0).size(0);
  TensorSpecs inputs = specs_of(fixed);
  for (const Tensor& sequence : sequences) {
    if (sequence.size(0) != rows) {
      fail("scan: sequences ", sequences[0].shape(), " and ", sequence.shape(), " differ in rows");
    }
    inputs.push_back({sequence.shape(), sequence.dtype()});
    inputs.back().shape[0] = 1;
  }
  std::ranges::copy(specs_of(carried), std::back_inserter(inputs));
  TensorSpecs outputs = within(step.name, [&] { return step.infer(inputs, attributes); });
  outputs.resize(outputs.size() - carried.size());

  Tensors state;
  for (TensorSpec& output : outputs) {
    output.shape.at(0) = rows;
    state.push_back(full(output.shape, 0, output.dtype));
  }
  append_all(state, carried);
  Tensors unchanging = fixed;
  append_all(unchanging, sequences);
  Attributes settings = attributes;
  settings["scan_body"] = Body{&step};
  settings["scan_counts"] = Shape{std::ssize(fixed), std::ssize(sequences), std::ssize(outputs)};
  const Tensor start = full({}, 0, DType::kI32);
  return loop(kScanStepOp, settings, unchanging, start, minimum(count, static_cast<int>(rows)),
              state);
}

}  // namespace packlane
