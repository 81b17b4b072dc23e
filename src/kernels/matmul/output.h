// The last step of a product.
#pragma once

#include "kernels/abi/matmul.h"
#include "kernels/activation.h"
#include "kernels/common.h"

namespace packlane::kernels {

/// Every format cuts its rows at the same places, so that a workgroup can combine two products.
inline constexpr size_t kPanelRows = 2 * kWideLanes;

/// The result of a product, [tokens, rows], with what is applied on the way there.
struct Output : ProductOutput {
  /// Finishes the products of one token with the 8 rows from `row`, some of which may be padding.
  PACKLANE_INLINE void write(size_t token, size_t row, Floats products) const {
    const size_t at = token * rows + row;
    if (row + kLanes <= rows) {
      store(y + at,
            finish(products, row, at, [](const float* from) { return load<Floats>(from); }));
      return;
    }
    products =
        finish(products, row, at, [&](const float* from) { return load_first(from, rows - row); });
    for (size_t lane = 0; row + lane < rows; ++lane) {
      y[at + lane] = products[lane];
    }
  }

  /// The same for a whole panel.
  PACKLANE_INLINE void write_panel(size_t token, size_t row, const WideFloats* products) const {
    if (row + kPanelRows > rows) {
      for (size_t i = 0; row + i < rows; i += kLanes) {
        write(token, row + i, load<Floats>(reinterpret_cast<const float*>(products) + i));
      }
      return;
    }
    PACKLANE_UNROLL
    for (size_t i = 0; i < kPanelRows; i += kWideLanes) {
      const size_t at = token * rows + row + i;
      store(y + at, finish(products[i / kWideLanes], row + i, at,
                           [](const float* from) { return load<WideFloats>(from); }));
    }
  }

 private:
  template <class Vector, class Load>
  PACKLANE_INLINE Vector finish(Vector products, size_t row, size_t at, const Load& read) const {
    if (scale != nullptr) {
      products *= *scale;
    }
    if (bias != nullptr) {
      products += read(bias + row);
    }
    if (combine == Combine::kAdd) {
      products += read(other + at);
    } else if (combine == Combine::kGate) {
      products = gated(activation, read(other + at), products);
    } else if (combine == Combine::kActivate) {
      products = activate(activation, products);
    }
    return products;
  }
};

}  // namespace packlane::kernels
