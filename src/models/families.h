// A family is one function from keys to a description, and one line of the table in model.cpp.
#pragma once

#include "models/transformer.h"

namespace packlane::models {

TransformerDescription describe_llama(Keys& keys);

}  // namespace packlane::models
