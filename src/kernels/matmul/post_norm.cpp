// A norm by itself, or after a product. It needs whole rows, which no workgroup of the product has.
#include "kernels/input_row.h"

namespace packlane::kernels {

PACKLANE_KERNEL(post_norm, PostNorm) {
  const size_t columns = call.input.columns;
  const float* residual = call.residual;
  float* y = call.y;
  const Range range = share(valid_rows(call.tokens), 1, group, groups);
  for (size_t token = range.first; token < range.last; ++token) {
    const size_t start = token * columns;
    const InputRow row(call.input, start);
    size_t column = 0;
    for (; column + kLanes <= columns; column += kLanes) {
      const Floats base = residual == nullptr ? Floats{} : load<Floats>(residual + start + column);
      store(y + start + column, base + row.vector_at(column));
    }
    for (; column < columns; ++column) {
      y[start + column] = (residual == nullptr ? 0 : residual[start + column]) + row.at(column);
    }
  }
}

}  // namespace packlane::kernels
