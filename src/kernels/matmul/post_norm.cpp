// The RMS norm after a product. It needs whole rows, which no workgroup of the product has.
#include "kernels/common.h"

namespace packlane::kernels {

PACKLANE_ENTRY_POINT void packlane_post_norm(const float* x, const float* norm, float epsilon,
                                             size_t columns, const float* residual, float* y,
                                             size_t tokens, const int32_t* span, size_t group,
                                             size_t groups) {
  const Range range = share(valid_rows(span, tokens), 1, group, groups);
  for (size_t token = range.first; token < range.last; ++token) {
    const size_t start = token * columns;
    const InputRow row(x + start, norm, epsilon, columns);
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
