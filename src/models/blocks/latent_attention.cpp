// A file has the rotated part of a head last. Here it comes first, where `rotary` expects it.
#include "models/blocks/latent_attention.h"

#include "models/blocks/projection.h"
#include "models/blocks/rope.h"
#include "ops/nn/head_linear.h"
#include "packlane/tensor/ops.h"

namespace packlane::models {
namespace {

/// Both take the parts of the queries, or of the shared key: first the plain one, then the one to
/// rotate.
using Attending = std::function<Tensor(const Tensors& queries, const Tensors& key, Pass& pass)>;

Block load_queries(Loader& loader, const std::string& prefix, const LatentAttention& settings) {
  const int64_t width = settings.heads * settings.key_size;
  if (settings.query_rank == 0) {
    return Projection(loader.weights, prefix + "attn_q", width, loader.width);
  }
  const Projection down(loader.weights, prefix + "attn_q_a", settings.query_rank, loader.width);
  const Block norm =
      load_norm(loader.weights, prefix + "attn_q_a_norm", settings.query_rank, settings.norm);
  const Projection up(loader.weights, prefix + "attn_q_b", width, settings.query_rank);
  return [=](const Tensor& x, Pass& pass) { return up(norm(down(x), pass)); };
}

Attending over_a_latent_cache(Loader& loader, const std::string& prefix,
                              const LatentAttention& settings) {
  const int64_t size = settings.rope.rotated_size + settings.latent_size;
  const ShapedWeight to_latent = loader.weights.take_shaped(
      prefix + "attn_k_b.weight",
      {settings.heads, settings.latent_size, settings.key_size - settings.rope.rotated_size});
  const ShapedWeight to_values = loader.weights.take_shaped(
      prefix + "attn_v_b.weight", {settings.heads, settings.value_size, settings.latent_size});
  const Rope rope(loader.weights, settings.rope);
  const std::string name =
      loader.declare({prefix + "latent_cache", StateRequest::Content::kLatent, {1, size}});
  return [=](const Tensors& queries, const Tensors& key, Pass& pass) {
    const Tensor joined =
        join_heads({queries[1], head_linear(queries[0], to_latent.packed())}, settings.heads);
    const Tensor turned = rotary(joined, rope.angles(pass), size);
    Tensor& stored = pass.states.at(name).tensor;
    const KvCache cache = cache_write({stored, std::nullopt},
                                      rotary(concat({key[1], key[0]}, 1), rope.angles(pass), size),
                                      std::nullopt, pass.batch);
    stored = cache.keys;
    return head_linear(attend(turned, cache, pass.batch,
                              {.scale = settings.scale, .latent_size = settings.latent_size}),
                       to_values.packed());
  };
}

Attending over_a_whole_cache(Loader& loader, const std::string& prefix,
                             const LatentAttention& settings) {
  using Content = StateRequest::Content;
  const int64_t heads = settings.heads;
  const int64_t plain = settings.key_size - settings.rope.rotated_size;
  const Projection expand(loader.weights, prefix + "attn_kv_b",
                          heads * (plain + settings.value_size), settings.latent_size);
  const Rope rope(loader.weights, settings.rope);
  const std::string key_name =
      loader.declare({prefix + "key_cache", Content::kKeys, {heads, settings.key_size}});
  const std::string value_name =
      loader.declare({prefix + "value_cache", Content::kValues, {heads, settings.value_size}});
  return [=](const Tensors& queries, const Tensors& key, Pass& pass) {
    const Tensors own = split(expand(key[0]), {plain, settings.value_size}, heads);
    const Tensor shared =
        broadcast_to(unsqueeze(key[1], 1), {key[1].size(0), heads, key[1].size(1)});
    const Tensor turned =
        rotary(join_heads({queries[1], queries[0]}, heads), rope.angles(pass), settings.key_size);
    const Tensor keys =
        rotary(join_heads({shared, own[0]}, heads), rope.angles(pass), settings.key_size);
    Tensor& stored_keys = pass.states.at(key_name).tensor;
    Tensor& stored_values = pass.states.at(value_name).tensor;
    const KvCache cache = cache_write({stored_keys, stored_values}, keys, own[1], pass.batch);
    stored_keys = cache.keys;
    stored_values = cache.values.value();
    return attend(turned, cache, pass.batch, {.scale = settings.scale});
  };
}

}  // namespace

Mixer LatentAttention::operator()(Loader& loader, const std::string& prefix) const {
  const Block queries = load_queries(loader, prefix, *this);
  const Projection compress(loader.weights, prefix + "attn_kv_a_mqa",
                            latent_size + rope.rotated_size, loader.width);
  const Block latent_norm = load_norm(loader.weights, prefix + "attn_kv_a_norm", latent_size, norm);
  const bool is_old = loader.weights.has(prefix + "attn_kv_b.weight") &&
                      !loader.weights.has(prefix + "attn_k_b.weight");
  if (!is_old) {
    // Some files have both forms.
    loader.weights.skip(prefix + "attn_kv_b.");
  }
  const Attending attending =
      (is_old ? over_a_whole_cache : over_a_latent_cache)(loader, prefix, *this);
  const auto mix = [=, *this](const Tensor& x, Pass& pass) {
    const Tensors parts = split(temperature(queries(x, pass), pass),
                                {key_size - rope.rotated_size, rope.rotated_size}, heads);
    Tensors key = split(compress(x), {latent_size, rope.rotated_size});
    key[0] = latent_norm(key[0], pass);
    return attending(parts, key, pass);
  };
  return {mix,
          Projection(loader.weights, prefix + "attn_output", loader.width, heads * value_size)};
}

}  // namespace packlane::models
