// A family is one function from keys to a description, and one line of the table in model.cpp.
#pragma once

#include "models/description.h"

namespace packlane::models {

TransformerDescription describe_llama(Keys& keys);
TransformerDescription describe_smollm3(Keys& keys);
TransformerDescription describe_granite(Keys& keys);
TransformerDescription describe_qwen2(Keys& keys);
TransformerDescription describe_qwen3(Keys& keys);
TransformerDescription describe_qwen3moe(Keys& keys);
TransformerDescription describe_gemma2(Keys& keys);
TransformerDescription describe_gemma3(Keys& keys);
TransformerDescription describe_phi3(Keys& keys);
TransformerDescription describe_gpt2(Keys& keys);

}  // namespace packlane::models
