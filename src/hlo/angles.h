#pragma once

#include "packlane/hlo/emitter.h"

namespace packlane {

/// Writes the ops that take whole turns off f32 angles, which leaves them within about pi of 0.
/// IREE's sine and cosine do that with one product, whose error grows with the angle.
SsaValue reduce_angles(ConversionContext& context, const SsaValue& angles);

}  // namespace packlane
