// Which elements of its operands each element of a primitive op's result comes from.
#pragma once

#include "backends/gpu/language/tensor_code.h"

namespace packlane::gpu {

struct Call {
  std::string_view op;
  Arrays operands;
  Attributes attributes;
  TensorSpec result;
};

/// For an op that computes each element from a fixed few.
using ElementRule = Scalar (*)(const Call& call, Scalar index);
/// Null if the op has none.
ElementRule element_rule(std::string_view op);

/// Each element of the result combines `length` terms with the element-wise op `kind`.
struct Reduction {
  std::string kind;
  int64_t length;
  std::function<Scalar(Scalar index, Scalar term)> term;
};

std::optional<Reduction> as_reduction(const Call& call);

/// The value that changes nothing under this kind of reduction.
Scalar neutral_value(std::string_view kind, DType dtype);

}  // namespace packlane::gpu
