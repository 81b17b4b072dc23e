// An f32 scale, 32 nibbles and a zero point in a byte. value = scale * (code - zero point)
#include "formats/zero_points.h"

namespace packlane::formats {

Format q4_z() {
  return zero_point_format("Q4_Z", 4);
}

}  // namespace packlane::formats
