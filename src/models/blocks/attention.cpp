#include "models/blocks/attention.h"

#include <cmath>

#include "models/blocks/projection.h"
#include "models/blocks/rope.h"
#include "models/limits.h"

namespace packlane::models {
namespace {

Projections attention_inputs(Loader& loader, const std::string& prefix,
                             const AttentionSettings& settings) {
  const std::vector<Projections::Part> parts = {
      {prefix + "attn_q", settings.heads * settings.key_size},
      {prefix + "attn_k", settings.kv_heads * settings.key_size},
      {prefix + "attn_v", settings.kv_heads * settings.value_size}};
  if (loader.weights.has(prefix + "attn_qkv.weight")) {
    return {loader.weights, prefix + "attn_qkv", parts, loader.width};
  }
  return {loader.weights, parts, loader.width};
}

/// Takes queries or keys through their head norm and their rope.
Block load_head_preparation(Loader& loader, const std::string& norm_stem,
                            const AttentionSettings& settings) {
  std::optional<Tensor> norm;
  if (settings.head_norm_epsilon) {
    norm = loader.weights.take(norm_stem + ".weight", {settings.key_size});
  }
  std::optional<Rope> rope;
  if (settings.rope) {
    rope.emplace(loader.weights, *settings.rope);
  }
  return [=](const Tensor& x, Pass& pass) {
    const Tensor normed = norm ? head_norm(x, *norm, *settings.head_norm_epsilon) : x;
    return rope ? rotary(normed, rope->angles(pass), settings.key_size) : normed;
  };
}

}  // namespace

Mixer AttentionSettings::operator()(Loader& loader, const std::string& prefix) const {
  const Projections inputs = attention_inputs(loader, prefix, *this);
  const Projection output(loader.weights, prefix + "attn_output", loader.width, heads * value_size);
  const Block prepare_queries = load_head_preparation(loader, prefix + "attn_q_norm", *this);
  const Block prepare_keys = load_head_preparation(loader, prefix + "attn_k_norm", *this);
  const CacheHandle cache(loader, prefix, *this);
  const auto mix = [=, options = options](const Tensor& x, Pass& pass) {
    const Tensors parts = inputs(x);
    const Tensor queries = prepare_queries(parts[0], pass);
    const KvCache written = cache.write(pass, prepare_keys(parts[1], pass), parts[2]);
    return attend(queries, written, pass.batch, options);
  };
  return {mix, output};
}

AttentionSettings read_attention_settings(Keys& keys, int64_t width) {
  const int64_t heads = keys.count("attention.head_count", kMaxHeads);
  const int64_t kv_heads = keys.count("attention.head_count_kv", kMaxHeads, heads);
  if (heads % kv_heads != 0) {
    keys.refuse("attention.head_count_kv", text("it must divide the ", heads, " heads"));
  }
  const int64_t key_size = keys.count("attention.key_length", kMaxHeadSize, width / heads);
  if (key_size == 0 || key_size > kMaxHeadSize || key_size % 2 != 0) {
    keys.refuse("attention.key_length",
                text("heads must have an even size from 2 to ", kMaxHeadSize, ", not ", key_size));
  }
  return {heads,
          kv_heads,
          key_size,
          keys.count("attention.value_length", kMaxHeadSize, key_size),
          {.scale = 1 / std::sqrt(static_cast<double>(key_size))}};
}

CacheHandle::CacheHandle(Loader& loader, const std::string& prefix,
                         const AttentionSettings& settings)
    : keys_(loader.declare({prefix + "key_cache",
                            StateRequest::Content::kKeys,
                            {settings.kv_heads, settings.key_size},
                            settings.options.window})),
      values_(loader.declare({prefix + "value_cache",
                              StateRequest::Content::kValues,
                              {settings.kv_heads, settings.value_size},
                              settings.options.window})) {}

KvCache CacheHandle::read(const Pass& pass) const {
  const StateValue& keys = pass.states.at(keys_);
  return {keys.tensor, pass.states.at(values_).tensor, keys.kind == StateKind::kRing};
}

KvCache CacheHandle::write(Pass& pass, const Tensor& keys, const Tensor& values) const {
  KvCache cache = cache_write(read(pass), keys, values, pass.batch);
  pass.states.at(keys_).tensor = cache.keys;
  pass.states.at(values_).tensor = cache.values;
  return cache;
}

}  // namespace packlane::models
