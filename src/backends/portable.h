// What all targets of the portable lowering share.
#pragma once

#include "packlane/encoding/block_order.h"

namespace packlane {

/// The order in which plain StableHLO reads block-quantized matrices best.
BlockOrder portable_feed_order();

}  // namespace packlane
