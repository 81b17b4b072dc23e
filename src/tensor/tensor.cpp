#include "packlane/tensor/tensor.h"

#include <utility>

#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/recorder.h"
#include "tensor/storage.h"

namespace packlane {

Tensor::Tensor(TensorData data)
    : spec_(std::make_shared<const TensorSpec>(spec_of(data))),
      data_(std::make_shared<const TensorData>(std::move(data))) {
  validate_codes(*data_);
}

Tensor::Tensor(Shape shape, std::vector<float> values)
    : Tensor(TensorData(std::move(shape), DType::kF32, SharedBytes::own(std::move(values)))) {}

Tensor::Tensor(Shape shape, std::vector<int32_t> values)
    : Tensor(TensorData(std::move(shape), DType::kI32, SharedBytes::own(std::move(values)))) {}

int64_t Tensor::size(int64_t axis) const {
  return shape()[checked_axis(axis, rank())];
}

Tensor Tensor::named(const std::string& identity) const {
  if (transposed_) {
    return TensorAccess::flipped(TensorAccess::flipped(*this).named(identity));
  }
  if (const std::optional<Tensor> constant = is_traced() ? constant_value(*this) : std::nullopt) {
    return constant->named(identity);
  }
  return with_spec(spec().with_identity(identity));
}

Tensor Tensor::with_spec(TensorSpec spec) const {
  if (is_traced() || transposed_) {
    fail("only a stored tensor can be given a name or a spec, not the result of an op");
  }
  if (spec.shape != shape() || spec.dtype != dtype() ||
      spec.stored_encoding() != infer_tensor_encoding(*data_)) {
    fail("the spec ", to_string(spec), " does not describe data of ", to_string(spec_of(*data_)));
  }
  check_storage(spec);
  Tensor copy = *this;
  copy.spec_ = std::make_shared<const TensorSpec>(std::move(spec));
  return copy;
}

TensorData Tensor::data() const {
  if (is_traced()) {
    fail("a traced tensor has no values");
  }
  const RecorderScope eager(nullptr);
  return transposed_ ? transpose(decode(TensorAccess::flipped(*this))).data() : *data_;
}

std::vector<float> Tensor::to_floats() const {
  const RecorderScope eager(nullptr);
  const Tensor values = cast(*this, DType::kF32);
  const auto view = elements<float>(values);
  return {view.begin(), view.end()};
}

std::vector<int32_t> Tensor::to_ints() const {
  const RecorderScope eager(nullptr);
  const Tensor values = cast(*this, DType::kI32);
  const auto view = elements<int32_t>(values);
  return {view.begin(), view.end()};
}

Tensor TensorAccess::traced(TensorSpec spec, uint64_t trace, size_t slot) {
  Tensor tensor;
  tensor.spec_ = std::make_shared<const TensorSpec>(std::move(spec));
  tensor.trace_ = trace;
  tensor.slot_ = slot;
  return tensor;
}

Tensor TensorAccess::flipped(const Tensor& tensor) {
  TensorSpec spec = tensor.spec();
  std::swap(spec.shape[0], spec.shape[1]);
  Tensor copy = tensor;
  copy.spec_ = std::make_shared<const TensorSpec>(std::move(spec));
  copy.transposed_ = !tensor.transposed_;
  return copy;
}

}  // namespace packlane
