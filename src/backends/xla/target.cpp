#include "backends/xla/target.h"

namespace packlane {

Target xla_target() {
  // In this order, equal parts of a weight's bytes are whole rows, which is what sharding needs.
  return {.name = std::string(kXlaTarget), .feed_order = BlockOrder::row_major(), .device = "xla"};
}

}  // namespace packlane
