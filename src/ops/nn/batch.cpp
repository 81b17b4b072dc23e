#include "ops/nn/batch.h"

#include <array>

#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

/// In the order of BatchKind.
constexpr std::array<std::string_view, 3> kBatchKindNames = {"sequence", "one_slot", "any_slots"};

}  // namespace

BatchShape BatchShape::of(const Attributes& attributes, int64_t rows) {
  if (!attributes.contains("batch")) {
    return {rows};
  }
  const auto* name = std::ranges::find(kBatchKindNames, attributes.word("batch"));
  return {rows, static_cast<BatchKind>(name - kBatchKindNames.begin()),
          attributes.integer("slots")};
}

TensorSpec BatchShape::span_spec() const {
  const std::array<int64_t, 3> sizes = {2, 3, 2 + 2 * rows};
  return {{sizes.at(static_cast<size_t>(kind))}, DType::kI32};
}

void BatchShape::check(const TensorSpec& span) const {
  if (span.shape != span_spec().shape || span.dtype != DType::kI32) {
    fail("the span of this batch is ", to_string(span_spec()), ", not ", to_string(span));
  }
}

Batch Batch::of(const NamedOperands<Tensor>& call) {
  return {BatchShape::of(call.attributes, call.values()[0].size(0)), call["span"]};
}

void Batch::add_to(NamedOperands<Tensor>& call) const {
  call.add("span", span);
  if (kind != BatchKind::kSequence) {
    call.attributes["batch"] = std::string(kBatchKindNames.at(static_cast<size_t>(kind)));
    call.attributes["slots"] = slots;
  }
}

Tensor Batch::position() const {
  return reshape(slice(span, 0, 0, 1), {});
}

Tensor Batch::count() const {
  return reshape(slice(span, 0, 1, 2), {});
}

Tensor Batch::positions() const {
  if (kind == BatchKind::kAnySlots) {
    return slice(span, 0, 2 + rows, span.size(0));
  }
  const Tensor offsets = iota(rows);
  return offsets + slice(span, 0, 0, 1);
}

Batch Batch::last_row() const {
  const Tensor first = slice(span, 0, 0, 1);
  Tensors parts = {first + count() - 1, full({1}, 1, DType::kI32)};
  if (kind == BatchKind::kOneSlot) {
    parts.push_back(slice(span, 0, 2, 3));
  }
  return {{1, kind, slots}, concat(parts, 0)};
}

const Op kValidRowsOp = {
    .name = "valid_rows",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      return {{operands[0].shape, operands[0].dtype}};
    },
    .decompose = [](const Tensors& operands, const Attributes&) { return Tensors{operands[0]}; },
};

Tensor valid_rows(const Tensor& x, const Batch& batch) {
  batch.check(batch.span.spec());
  return apply_single(kValidRowsOp, {x, batch.span});
}

}  // namespace packlane
