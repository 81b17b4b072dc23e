#pragma once

#include "models/keys.h"
#include "models/source.h"

namespace packlane::models {

/// Deals with the keys that a family has not read. One that switches on a feature that the family
/// lacks is refused. The others are ignored, as in llama.cpp, with a note if they are unknown.
void check_unread_keys(Keys& keys, const ModelSource& source);

}  // namespace packlane::models
