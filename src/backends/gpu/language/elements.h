// The element-wise tensor ops on Scalars. A narrow integer is held sign-extended, and a narrow
// float as the f32 of the same value.
#pragma once

#include "backends/gpu/language/arithmetic.h"
#include "packlane/tensor/op.h"

namespace packlane::gpu {

struct Element {
  Scalar value;
  DType dtype;
};

Type type_for(DType dtype);

bool is_elementwise(std::string_view op);
Element apply_elementwise(std::string_view op, const std::vector<Element>& operands,
                          const Attributes& attributes = {});

/// An element from the low bits of a word, and back. The other bits may be anything.
Scalar from_stored_bits(Scalar bits, DType dtype);
Scalar stored_bits(const Element& element);

}  // namespace packlane::gpu
