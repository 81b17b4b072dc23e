// An f32 scale, 32 signed bytes, and a byte that is 128 more than the zero point.
// value = scale * (code - zero point)
#include "formats/zero_points.h"

namespace packlane::formats {

Format q8_z() {
  return zero_point_format("Q8_Z", 8);
}

}  // namespace packlane::formats
