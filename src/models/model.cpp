#include "models/model.h"

#include <array>

#include "base/text.h"
#include "models/families/families.h"
#include "models/transformer.h"
#include "models/unread_keys.h"

namespace packlane {
namespace {

struct ModelFamily {
  std::string_view architecture;
  models::TransformerDescription (*describe)(models::Keys& keys);
};

constexpr std::array kModelFamilies = {
    ModelFamily{"llama", models::describe_llama},
    ModelFamily{"qwen2", models::describe_qwen2},
    ModelFamily{"qwen3", models::describe_qwen3},
    ModelFamily{"qwen3moe", models::describe_qwen3moe},
    ModelFamily{"gemma2", models::describe_gemma2},
    ModelFamily{"gemma3", models::describe_gemma3},
    ModelFamily{"phi3", models::describe_phi3},
    ModelFamily{"granite", models::describe_granite},
    ModelFamily{"smollm3", models::describe_smollm3},
    ModelFamily{"gpt2", models::describe_gpt2},
};

const ModelFamily& family_of(const Metadata& metadata) {
  const auto entry = metadata.find("general.architecture");
  if (entry == metadata.end()) {
    fail("key 'general.architecture' is missing");
  }
  const auto* architecture = std::get_if<std::string>(&entry->second);
  std::vector<std::string_view> known;
  for (const ModelFamily& family : kModelFamilies) {
    if (architecture != nullptr && *architecture == family.architecture) {
      return family;
    }
    known.push_back(family.architecture);
  }
  fail("architecture ", describe(entry->second), " is not supported; the supported ones are ",
       join(known), ", and bert for embeddings");
}

/// Repositories keep these beside their models, in GGUF files too.
void refuse_companion_files(const Metadata& metadata) {
  const auto states = [&metadata](std::string_view key, const std::string& value) {
    const auto entry = metadata.find(key);
    return entry != metadata.end() && entry->second == MetadataValue(value);
  };
  if (states("general.type", "adapter") || metadata.contains("adapter.type")) {
    fail("this is a LoRA adapter, not a model; merge it into its base model first");
  }
  if (states("general.type", "imatrix")) {
    fail("this is an importance matrix for quantizing, not a model");
  }
  if (states("general.type", "mmproj") || states("general.architecture", "clip")) {
    fail("this is the projector for a model's images or audio; name the model itself");
  }
}

/// Such files hold transformed weights, which are right only if activations are transformed too.
void refuse_prism_keys(const Metadata& metadata) {
  constexpr std::string_view kPrefix = "prism.";
  if (const auto entry = metadata.lower_bound(kPrefix);
      entry != metadata.end() && entry->first.starts_with(kPrefix)) {
    fail("key ", in_quotes(entry->first), " asks for a transform that is not supported");
  }
}

std::unique_ptr<Decoder> checked_decoder(const ModelSource& source) {
  refuse_companion_files(*source.metadata);
  const ModelFamily& family = family_of(*source.metadata);
  const std::string architecture(family.architecture);
  refuse_prism_keys(*source.metadata);

  // Keys go first: one that is not supported explains more than the odd tensors that come with it.
  models::Keys keys(*source.metadata, architecture);
  const models::TransformerDescription description = family.describe(keys);
  models::require_consistent_keys(keys, description);
  models::check_unread_keys(keys, source);

  models::Weights weights(source);
  if (description.may_hold_vision_tower) {
    weights.skip_vision_tower();
  }
  std::unique_ptr<Decoder> decoder =
      models::make_transformer(architecture, description, weights, source.context);
  weights.refuse_untaken();
  return decoder;
}

}  // namespace

std::unique_ptr<Decoder> load_decoder(const ModelSource& source) {
  try {
    return checked_decoder(source);
  } catch (const Error& error) {
    // The source's own errors may name the path already.
    if (std::string_view(error.what()).starts_with(source.path + ": ")) {
      throw;
    }
    fail(source.path, ": ", error.what());
  }
}

}  // namespace packlane
