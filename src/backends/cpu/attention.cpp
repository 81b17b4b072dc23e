#include "ops/nn/attention.h"

#include "backends/cpu/dispatch.h"
#include "kernels/abi/amx.h"

namespace packlane::cpu {
namespace {

/// Gives the caches if it writes, and then the output if it attends.
SsaValues emit_attention_step(ConversionContext& context, const Node& node,
                              const NamedOperands<SsaValue>& call, bool writes, bool attends) {
  const AttentionSizes sizes({specs_of(call.values()), call.attributes});
  const auto options = attends ? AttentionOptions::parse(call.attributes) : AttentionOptions{};
  Dispatch dispatch(context);
  const auto read_if = [&](bool wanted, std::string_view role) {
    return dispatch.read(wanted ? call.find(role) : std::nullopt);
  };
  const auto stored = [&](const SsaValue& cache) -> kernels::StoredCache {
    return {writes ? dispatch.update(cache) : dispatch.read(cache),
            cache_kind_of(cache.spec).value(), as_size(cache.spec.stored_encoding().bits()),
            as_size(cache.spec.shape[2])};
  };
  kernels::Attention arguments = {
      .queries = read_if(attends, "queries"),
      .keys = read_if(writes, "keys"),
      .values = read_if(writes, "values"),
      .query_norm = read_if(attends, "query_norm"),
      .key_norm = read_if(writes, "key_norm"),
      .epsilon = call.attributes.number("epsilon", 0),
      .cosines = dispatch.read(call.find("cosines")),
      .sines = dispatch.read(call.find("sines")),
      .rotary_pairs = call.has("cosines") ? as_size(call["cosines"].spec.shape[1]) : 0,
      .pairing = call.attributes.flag("pairs_halves") ? kernels::Pairing::kHalves
                                                      : kernels::Pairing::kAdjacent,
      .key_cache = stored(call["key_cache"]),
      .value_cache = call.has("value_cache")
                         ? stored(call["value_cache"])
                         : kernels::StoredCache{nullptr, kernels::CacheKind::kF16, 16,
                                                as_size(sizes.value_size)},
      .capacity = as_size(sizes.capacity),
      .is_ring = call.attributes.flag("ring"),
      .batch = dispatch.sequences(sizes.batch, call["span"]),
      .heads = as_size(sizes.heads),
      .kv_heads = as_size(sizes.kv_heads),
      .scale = options.scale,
      .soft_cap = options.soft_cap,
      .window = as_size(options.window),
      .bidirectional = options.bidirectional,
      .is_chunked = options.is_chunked,
      .sinks = read_if(attends, "sinks"),
      .slopes = read_if(attends, "slopes")};
  if (attends) {
    arguments.y = dispatch.write(node.outputs[0]);
  }
  if (attends && is_for_amx(context, sizes.batch.rows, call["span"])) {
    const Address function = dispatch.scratch(sizeof(void*));
    dispatch.call("amx", kernels::DescribeAmxProduct{function});
    arguments.amx_product = function;
  }
  dispatch.call("attention", arguments);
  // Later rows see more keys, so a batch needs small shares to come out even.
  return dispatch.emit(attends ? "attention" : "append", writes ? 1 : kBalancedGroups);
}

SsaValues emit_attention(ConversionContext& context, const Node& node, const SsaValues& operands) {
  NamedOperands<SsaValue> call(operands, node.attributes);
  if (!call.has("keys") || !call.has("queries")) {
    return emit_attention_step(context, node, call, call.has("keys"), call.has("queries"));
  }
  const auto batch = BatchShape::of(node.attributes, call["queries"].spec.shape[0]);
  const bool is_one_pass = batch.rows == 1 || batch.kind == BatchKind::kAnySlots;
  SsaValues results = emit_attention_step(context, node, call, true, is_one_pass);
  if (!is_one_pass) {
    call.replace("key_cache", results[0]);
    if (call.has("value_cache")) {
      call.replace("value_cache", results[1]);
    }
    results.push_back(emit_attention_step(context, node, call, false, true)[0]);
  }
  std::ranges::rotate(results, results.end() - 1);
  return results;
}

bool is_tuned_cache(const TensorSpec& cache, bool is_ring) {
  const std::optional<kernels::CacheKind> kind = cache_kind_of(cache);
  const size_t head_size = as_size(cache.shape[2]);
  return kind && cache.shape[1] % (is_ring ? kernels::kMaxBlockKeys : kernels::kContextStep) == 0 &&
         head_size % kernels::kHeadSizeStep == 0 &&
         head_size * (kind == kernels::CacheKind::kPolarQjl ? 2 : 1) <= kernels::kMaxHeadSize;
}

/// Keys lie in tiles, so that a score needs no sum across lanes.
std::optional<BlockOrder> cache_order(const TensorSpecs& operands, const Attributes& attributes,
                                      size_t operand) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const bool is_ring = attributes.flag("ring");
  const bool is_tiled = call.roles()[operand] == "key_cache" &&
                        is_tuned_cache(call["key_cache"], is_ring) &&
                        (call.has("value_cache")
                             ? is_tuned_cache(call["value_cache"], is_ring)
                             : attributes.integer("latent_size", 0) % kernels::kHeadSizeStep == 0);
  return is_tiled ? std::optional(tuned_feed_order()) : std::nullopt;
}

std::optional<Obstacle> attention_obstacle(const TensorSpecs& operands,
                                           const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const size_t keys = call.index_of("key_cache");
  if (cache_order(operands, attributes, keys) != operands[keys].stored_order() ||
      (call.has("value_cache") && call["value_cache"].stored_order() != BlockOrder::row_major())) {
    return Obstacle{keys, "the tuned attention does not take this head size"};
  }
  return std::nullopt;
}

}  // namespace

std::vector<Kernel> attention_kernels() {
  std::vector<Kernel> entries;
  for (const Op* op : {&kCacheWriteOp, &kAttendOp, &kAttentionOp}) {
    entries.push_back({op, emit_attention, attention_obstacle, cache_order});
  }
  return entries;
}

}  // namespace packlane::cpu
