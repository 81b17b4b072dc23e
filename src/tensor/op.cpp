#include "packlane/tensor/op.h"

#include <utility>

#include "base/text.h"
#include "tensor/arrays.h"
#include "tensor/recorder.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

thread_local Recorder* active_recorder = nullptr;

template <class T>
const T& attribute(const Attributes& attributes, std::string_view name) {
  const auto entry = attributes.find(name);
  if (entry == attributes.end() || !std::holds_alternative<T>(entry->second)) {
    fail("attribute ", in_quotes(name), " is missing or has the wrong type");
  }
  return std::get<T>(entry->second);
}

/// Operands whose specs tell how their bytes really lie, decoded where the op needs that.
Tensors eager_operands(const Op& op, const Tensors& given, const Attributes& attributes) {
  Tensors operands;
  for (const Tensor& operand : given) {
    if (operand.is_traced()) {
      fail("an operand comes from a trace that has ended");
    }
    operands.emplace_back(operand.data());
  }
  const TensorSpecs specs = specs_of(operands);
  for (size_t i = 0; i < operands.size(); ++i) {
    if (specs[i].is_packed() && !reads_packed(op, specs, attributes, i)) {
      operands[i] = within(given[i].spec().identity().value_or(text("operand ", i)),
                           [&] { return decode(operands[i]); });
    }
  }
  return operands;
}

}  // namespace

std::string Body::name() const {
  return std::string(op->name);
}

int64_t Attributes::integer(std::string_view name) const {
  return attribute<int64_t>(*this, name);
}

double Attributes::number(std::string_view name) const {
  return attribute<double>(*this, name);
}

const std::string& Attributes::word(std::string_view name) const {
  return attribute<std::string>(*this, name);
}

const std::vector<int64_t>& Attributes::list(std::string_view name) const {
  return attribute<std::vector<int64_t>>(*this, name);
}

const Op& Attributes::body(std::string_view name) const {
  return *attribute<Body>(*this, name).op;
}

int64_t Attributes::integer(std::string_view name, int64_t if_missing) const {
  return contains(name) ? integer(name) : if_missing;
}

double Attributes::number(std::string_view name, double if_missing) const {
  return contains(name) ? number(name) : if_missing;
}

bool Attributes::flag(std::string_view name) const {
  return contains(name) && integer(name) != 0;
}

RecorderScope::RecorderScope(Recorder* recorder)
    : outer_(std::exchange(active_recorder, recorder)) {}

RecorderScope::~RecorderScope() {
  active_recorder = outer_;
}

bool is_recording() {
  return active_recorder != nullptr;
}

std::optional<Tensor> constant_value(const Tensor& x) {
  if (!x.is_traced()) {
    return x;
  }
  return is_recording() ? active_recorder->fold(x) : std::nullopt;
}

Tensors apply_op(const Op& op, const Tensors& operands, const Attributes& attributes) {
  return within(op.name, [&] {
    if (is_recording()) {
      return active_recorder->record(op, operands, attributes,
                                     op.infer(specs_of(operands), attributes));
    }
    const Tensors ready = eager_operands(op, operands, attributes);
    const TensorSpecs results = op.infer(specs_of(ready), attributes);
    if (op.evaluate != nullptr) {
      return op.evaluate(ready, attributes, results);
    }
    if (op.decompose == nullptr) {
      fail("the op has neither an evaluation nor a decomposition");
    }
    return op.decompose(ready, attributes);
  });
}

}  // namespace packlane
