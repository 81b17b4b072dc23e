#include "backends/portable.h"

namespace packlane {

BlockOrder portable_feed_order() {
  return BlockOrder::field_planes(32);
}

}  // namespace packlane
