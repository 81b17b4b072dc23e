#include "backends/portable.h"

#include "packlane/passes/passes.h"

namespace packlane {

BlockOrder portable_feed_order() {
  return BlockOrder::field_planes(32);
}

Target Target::portable() const {
  Target plain = *this;
  if (tuned_kernels) {
    plain.tuned_kernels = false;
    plain.backend = nullptr;
    plain.feed_order = portable_feed_order();
  }
  return plain;
}

}  // namespace packlane
