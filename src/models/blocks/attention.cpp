#include "models/blocks/attention.h"

#include <bit>
#include <cmath>

#include "models/blocks/projection.h"
#include "models/blocks/rope.h"
#include "models/limits.h"
#include "ops/nn/scale_rows.h"
#include "packlane/tensor/ops.h"

namespace packlane::models {
namespace {

using Gate = AttentionSettings::Gate;

/// Queries, and then keys and values as far as the layer computes them.
Projections load_inputs(Loader& loader, const std::string& prefix,
                        const AttentionSettings& settings) {
  std::vector<Projections::Part> parts = {
      {prefix + "attn_q",
       settings.heads * settings.key_size * (settings.gate == Gate::kInQueries ? 2 : 1)},
      {prefix + "attn_k", settings.kv_heads * settings.key_size},
      {prefix + "attn_v", settings.kv_heads * settings.value_size}};
  if (loader.weights.has(prefix + "attn_qkv.weight")) {
    return {loader.weights, prefix + "attn_qkv", parts, loader.width};
  }
  if (!settings.shared_cache.empty()) {
    // Some files keep these, and no runtime reads them.
    loader.weights.skip(prefix + "attn_k.");
    loader.weights.skip(prefix + "attn_v.");
    parts.resize(1);
  } else if (settings.value_epsilon && !loader.weights.has(prefix + "attn_v.weight")) {
    parts.pop_back();
  }
  return {loader.weights, parts, loader.width};
}

/// Takes queries or keys through their norm, a temperature and their rope.
Block load_head_preparation(Loader& loader, const std::string& norm_stem, int64_t heads,
                            const AttentionSettings& settings, QueryTemperature temperature = {}) {
  using Extent = QueryKeyNorm::Extent;
  Block early_norm;
  Block late_norm;
  if (const auto& own = settings.query_key_norm) {
    (own->follows_rope ? late_norm : early_norm) =
        own->extent == Extent::kRow
            ? load_head_norm(loader.weights, norm_stem, 1, heads * settings.key_size, own->norm)
            : load_head_norm(loader.weights, norm_stem, own->extent == Extent::kOwnHead ? heads : 1,
                             settings.key_size, own->norm);
  }
  std::optional<Rope> rope;
  if (settings.rope) {
    rope.emplace(loader.weights, *settings.rope);
  }
  return [=, size = settings.key_size](const Tensor& x, Pass& pass) {
    const Tensor scaled = temperature(through(early_norm, x, pass), pass);
    return through(late_norm, rope ? rotary(scaled, rope->angles(pass), size) : scaled, pass);
  };
}

/// The heads beyond a power of two take the slopes between those of the others.
Tensor alibi_slopes(int64_t heads, double largest_exponent) {
  const auto whole = static_cast<double>(std::bit_floor(static_cast<uint64_t>(heads)));
  std::vector<float> slopes;
  for (double head = 0; std::ssize(slopes) < heads; ++head) {
    const double rank = head < whole ? head + 1 : head - whole + 0.5;
    slopes.push_back(static_cast<float>(std::exp2(-largest_exponent * rank / whole)));
  }
  return {{heads}, slopes};
}

/// A KV cache among the states of a pass.
struct CacheNames {
  [[nodiscard]] KvCache read(const Pass& pass) const {
    const StateValue& own = pass.states.at(keys);
    return {own.tensor, pass.states.at(values).tensor, own.kind == StateKind::kRing};
  }

  void write(Pass& pass, const Tensor& new_keys, const Tensor& new_values) const {
    const KvCache cache = cache_write(read(pass), new_keys, new_values, pass.batch);
    pass.states.at(keys).tensor = cache.keys;
    pass.states.at(values).tensor = cache.values.value();
  }

  std::string keys;
  std::string values;
};

CacheNames declare_cache(Loader& loader, const std::string& prefix,
                         const AttentionSettings& settings) {
  using Content = StateRequest::Content;
  if (!settings.shared_cache.empty()) {
    return {settings.shared_cache + "key_cache", settings.shared_cache + "value_cache"};
  }
  const int64_t window = settings.options.window;
  return {
      loader.declare(
          {prefix + "key_cache", Content::kKeys, {settings.kv_heads, settings.key_size}, window}),
      loader.declare({prefix + "value_cache",
                      Content::kValues,
                      {settings.kv_heads, settings.value_size},
                      window})};
}

/// The block that gives what `attend` does for queries that are ready.
Block load_attending(Loader& loader, const std::string& prefix, const AttentionSettings& settings,
                     const CacheNames& cache) {
  std::optional<ShapedWeight> sinks;
  if (settings.has_sinks) {
    sinks = loader.weights.take_shaped(prefix + "attn_sinks.weight", {settings.heads});
  }
  const auto slopes = settings.alibi != 0
                          ? std::optional(alibi_slopes(settings.heads, settings.alibi))
                          : std::nullopt;
  return [=, options = settings.options](const Tensor& queries, Pass& pass) {
    return attend(queries, cache.read(pass), pass.batch, options, {floats_of(sinks), slopes});
  };
}

}  // namespace

Tensor QueryTemperature::operator()(const Tensor& queries, const Pass& pass) const {
  if (scale == 0 || pass.context + offset <= length) {
    return queries;
  }
  const Tensor steps =
      (pass.batch.positions() + static_cast<int>(offset)) / static_cast<int>(length);
  return scale_rows(queries, {unsqueeze(log(cast(steps + 1, DType::kF32)) * scale + 1, 1)});
}

Mixer AttentionSettings::operator()(Loader& loader, const std::string& prefix) const {
  const bool writes = shared_cache.empty();
  const Projections inputs = load_inputs(loader, prefix, *this);
  const Projection output(loader.weights, prefix + "attn_output", loader.width, heads * value_size);
  const Block prepare_queries =
      load_head_preparation(loader, prefix + "attn_q_norm", heads, *this, temperature);
  Block prepare_keys;
  if (writes) {
    prepare_keys = load_head_preparation(loader, prefix + "attn_k_norm", kv_heads, *this);
  } else {
    loader.weights.skip(prefix + "attn_k_norm.");
  }
  Block prepare_values;
  if (value_epsilon) {
    prepare_values =
        load_head_norm(loader.weights, "", 1, value_size,
                       {NormSettings::Kind::kRms, *value_epsilon, NormSettings::Parameters::kNone});
  }
  std::optional<Projection> own_gate;
  if (gate == Gate::kPerElement || gate == Gate::kPerHead) {
    own_gate.emplace(loader.weights, prefix + "attn_gate",
                     heads * (gate == Gate::kPerHead ? 1 : value_size), loader.width);
  }
  const CacheNames cache = declare_cache(loader, prefix, *this);
  const Block attending = load_attending(loader, prefix, *this, cache);

  const auto mix = [=, *this](const Tensor& x, Pass& pass) {
    Tensors parts = inputs(x);
    std::optional<Tensor> gates = own_gate ? std::optional((*own_gate)(x)) : std::nullopt;
    for (Tensor& part : parts) {
      part = clamp != 0 ? packlane::clamp(part, -clamp, clamp) : part;
    }
    if (gate == Gate::kInQueries) {
      const Tensors halves = split(parts[0], {key_size, key_size}, heads);
      parts[0] = halves[0];
      gates = halves[1];
    }
    const Tensor queries = prepare_queries(parts[0], pass);
    if (writes) {
      const Tensor keys = prepare_keys(parts[1], pass);
      cache.write(pass, keys, through(prepare_values, parts.back(), pass));
    }
    const Tensor mixed = attending(queries, pass);
    return gates ? scale_rows(mixed, {*gates, Activation::kSigmoid}) : mixed;
  };
  return {mix, output, writes};
}

AttentionSettings read_attention_settings(Keys& keys, int64_t width, int64_t heads,
                                          int64_t kv_heads) {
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

}  // namespace packlane::models
