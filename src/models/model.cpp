#include "models/model.h"

#include "base/text.h"
#include "models/assembly.h"
#include "models/families/families.h"
#include "models/unread_keys.h"

namespace packlane {
namespace {

const models::Family& family_of(const Metadata& metadata) {
  const auto entry = metadata.find("general.architecture");
  if (entry == metadata.end()) {
    fail("key 'general.architecture' is missing");
  }
  const auto* architecture = std::get_if<std::string>(&entry->second);
  for (const models::Family& family : models::kFamilies) {
    if (architecture != nullptr && *architecture == family.architecture) {
      return family;
    }
  }
  fail("architecture ", describe(entry->second),
       " is not supported; `packlane architectures` lists the ", std::size(models::kFamilies),
       " that are");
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

Model checked_model(const ModelSource& source) {
  refuse_companion_files(*source.metadata);
  const models::Family& family = family_of(*source.metadata);
  refuse_prism_keys(*source.metadata);

  // Keys go first: one that is not supported explains more than the odd tensors that come with it.
  models::Keys keys(*source.metadata, std::string(family.architecture), source.tensor_names);
  const models::Description description = family.describe(keys);
  models::require_consistent_keys(keys, description);
  models::check_unread_keys(keys, source);
  if (description.has_position_table && source.context.value_or(0) > description.trained_context) {
    fail("a context of ", *source.context, " tokens is longer than the ",
         description.trained_context, " positions of tensor 'position_embd.weight'");
  }

  models::Weights weights(source);
  Model model = models::assemble(description, weights, source.loads_prediction_head);
  weights.refuse_untaken();
  model.architecture = family.architecture;
  return model;
}

/// The index of the last layer whose mixer writes a state, or else 0.
size_t last_writing_layer(const Model& model) {
  size_t index = model.layers.size() - 1;
  while (index > 0 && !model.layers[index].writes_state) {
    --index;
  }
  return index;
}

}  // namespace

Tensors Model::hidden(const Tensor& tokens, models::Pass& pass) const {
  Tensor x = embedding(tokens, pass);
  const size_t last = last_writing_layer(*this);
  for (size_t index = 0; index < last; ++index) {
    x = layers[index].finish(x, layers[index].mix(x, pass), pass);
  }
  Tensors values = {x, layers[last].mix(x, pass)};
  values.insert(values.end(), pass.carried.begin(), pass.carried.end());
  return values;
}

Tensor Model::finish(const Tensors& hidden, models::Pass& pass) const {
  return through(head, last_hidden(hidden, pass), pass);
}

Tensor Model::last_hidden(const Tensors& hidden, models::Pass& pass) const {
  pass.carried.assign(hidden.begin() + 2, hidden.end());
  const size_t last = last_writing_layer(*this);
  Tensor x = layers[last].finish(hidden[0], hidden[1], pass);
  for (size_t index = last + 1; index < layers.size(); ++index) {
    x = layers[index].finish(x, layers[index].mix(x, pass), pass);
  }
  return through(output_norm, x, pass);
}

bool Model::finish_reads_states() const {
  return std::ranges::any_of(std::span(layers).subspan(last_writing_layer(*this) + 1),
                             &models::Layer::reads_state);
}

Model load_model(const ModelSource& source) {
  try {
    return checked_model(source);
  } catch (const Error& error) {
    // The source's own errors may name the path already.
    if (std::string_view(error.what()).starts_with(source.path + ": ")) {
      throw;
    }
    fail(source.path, ": ", error.what());
  }
}

}  // namespace packlane
