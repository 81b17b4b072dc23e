// A family is one function from keys to a description, and one line of this table.
#pragma once

#include "models/description.h"

/// X(the value of general.architecture, NAME), where NAME stands for a function `describe_NAME`.
#define PACKLANE_FAMILIES(X) \
  X("llama", llama)          \
  X("qwen2", qwen2)          \
  X("qwen3", qwen3)          \
  X("qwen3moe", qwen3moe)    \
  X("gemma2", gemma2)        \
  X("gemma3", gemma3)        \
  X("phi3", phi3)            \
  X("granite", granite)      \
  X("smollm3", smollm3)      \
  X("gpt2", gpt2)            \
  X("bert", bert)

namespace packlane::models {

#define PACKLANE_DECLARE(architecture, name) Description describe_##name(Keys& keys);
PACKLANE_FAMILIES(PACKLANE_DECLARE)
#undef PACKLANE_DECLARE

struct Family {
  std::string_view architecture;
  Description (*describe)(Keys& keys);
};

#define PACKLANE_LIST(architecture, name) {architecture, describe_##name},
inline constexpr Family kFamilies[] = {PACKLANE_FAMILIES(PACKLANE_LIST)};
#undef PACKLANE_LIST

}  // namespace packlane::models
