#include "ops/nn/attention.h"

#include <algorithm>
#include <limits>

#include "encoding/turbo_quant_constants.h"
#include "ops/nn/activation.h"
#include "ops/nn/heads.h"
#include "ops/nn/kv_cache.h"
#include "ops/nn/slots.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

using AttentionCall = NamedOperands<Tensor>;

template <class T>
std::vector<T> caches_of(const NamedOperands<T>& call) {
  return call.has("value_cache") ? std::vector{call["key_cache"], call["value_cache"]}
                                 : std::vector{call["key_cache"]};
}

TensorSpecs infer_attention(const TensorSpecs& operands, const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const AttentionSizes sizes(call);
  TensorSpecs results;
  if (call.has("queries")) {
    const auto options = AttentionOptions::parse(attributes);
    if (options.is_chunked && (options.bidirectional || options.window == 0)) {
      fail("chunks need causal attention and a window");
    }
    if (attributes.flag("ring") &&
        (options.window == 0 || options.bidirectional ||
         sizes.capacity < least_ring_capacity(is_quantized_cache(call["key_cache"]), options.window,
                                              sizes.batch.rows))) {
      fail("a ring of ", sizes.capacity, " positions cannot hold a window of ", options.window,
           " and ", sizes.batch.rows, " rows");
    }
    results.push_back({{sizes.batch.rows, sizes.heads * sizes.value_size}, DType::kF32});
  }
  if (call.has("keys")) {
    std::ranges::copy(caches_of(call), std::back_inserter(results));
  }
  return results;
}

/// The part of the caches that some row of a batch sees.
struct VisibleKeys {
  /// [kv_heads, length, head size]
  Tensor keys;
  Tensor values;
  /// Booleans [rows, 1, length].
  Tensor mask;
  /// i32 [rows, 1, length]: how many positions a key lies before a row.
  Tensor distances;
};

VisibleKeys visible_keys(const AttentionCall& call, const AttentionOptions& options) {
  Tensor keys = read_keys(call["key_cache"]);
  Tensor values = call.has("value_cache")
                      ? read_values(call["value_cache"])
                      : slice(keys, 2, keys.size(2) - options.latent_size, keys.size(2));
  const Batch batch = Batch::of(call);
  const int64_t rows = batch.rows;
  const int64_t capacity = keys.size(1);
  const bool is_ring = call.attributes.flag("ring");
  const bool has_window = is_ring || (options.window != 0 && options.window < capacity);
  const auto window = static_cast<int>(options.window);
  const Tensor position = batch.position();
  const Tensor last_valid = batch.count() + position - 1;
  // Padding rows see what the last valid one does, so that none is left without a key.
  const Tensor own = reshape(minimum(iota(rows) + position, last_valid), {rows, 1, 1});

  const int64_t length = has_window && !is_ring && !options.bidirectional
                             ? std::min(capacity, options.window + rows - 1)
                             : capacity;
  Tensor positions = is_ring ? ring_positions(capacity, last_valid) : iota(length);
  if (length < capacity) {
    const Tensor start = clamp(position - (window - 1), 0, static_cast<int>(capacity - length));
    keys = dynamic_slice(keys, 1, start, length);
    values = dynamic_slice(values, 1, start, length);
    positions = positions + start;
  }
  const Tensor distances = own - positions;
  Tensor mask = greater_equal(distances, 0);
  if (options.bidirectional) {
    mask = greater(distances, has_window ? -window : -static_cast<int>(capacity)) &
           less_equal(positions, last_valid);
  }
  if (has_window) {
    const Tensor first =
        options.is_chunked ? own / window * window : maximum(own - (window - 1), 0);
    mask = mask & greater_equal(positions, first);
  }
  return {keys, values, mask, distances};
}

/// Queries or keys after their norm and their rotation, if the call has those.
Tensor prepared_heads(const AttentionCall& call, std::string_view role, std::string_view norm) {
  Tensor x = call[role];
  if (call.has(norm)) {
    x = head_norm(x, call[norm], call.attributes.number("epsilon"));
  }
  if (!call.has("cosines")) {
    return x;
  }
  return rotary(x, {call["cosines"], call["sines"], call.attributes.flag("pairs_halves")},
                call["key_cache"].size(2));
}

/// A masked value is still multiplied by its weight of 0, so one that is not finite would spoil
/// every later text in the cache. A masked key is harmless. So a value that is too large for f16 is
/// stored as 0 and its key as NaN, and only the rows that see it become NaN.
std::pair<Tensor, Tensor> with_overflow_in_keys(const Tensor& keys, const Tensor& values) {
  constexpr double kLargestF16 = 65504;
  const Tensor fits = less_equal(abs(values), kLargestF16);
  const Tensor rows_fit = keys.shape() == values.shape()
                              ? fits
                              : greater(reduce_min(cast(fits, DType::kI32), {1}, true), 0);
  const Tensor marked_keys = select(rows_fit, keys, std::numeric_limits<double>::quiet_NaN());
  return {marked_keys, select(fits, values, 0.0)};
}

void write_to_caches(AttentionCall& call) {
  const Tensors fresh = vectors_to_store(call);
  const Batch batch = Batch::of(call);
  const bool is_ring = call.attributes.flag("ring");
  call.replace("key_cache", write_keys(call["key_cache"], fresh[0], batch, is_ring));
  if (call.has("values")) {
    call.replace("value_cache", write_values(call["value_cache"], fresh[1], batch, is_ring));
  }
}

/// From scores [kv_heads, rows, sharing, length] to weights.
Tensor attention_weights(Tensor scores, const AttentionCall& call, const VisibleKeys& visible) {
  const auto of_heads = [&](std::string_view role) {
    return reshape(call[role], {scores.size(0), 1, -1, 1});
  };
  if (call.has("slopes")) {
    const Tensor distances = abs(cast(visible.distances, DType::kF32));
    scores = scores - of_heads("slopes") * distances;
  }
  scores = select(visible.mask, scores, -std::numeric_limits<double>::infinity());
  if (!call.has("sinks")) {
    return softmax(scores);
  }
  const Tensor sinks = of_heads("sinks");
  const Tensor peaks = maximum(reduce_max(scores, {3}, true), sinks);
  const Tensor weights = exp(scores - peaks);
  const Tensor sums = reduce_sum(weights, {3}, true);
  return weights / (sums + exp(sinks - peaks));
}

Tensor attend_to_caches(const AttentionCall& call) {
  const auto options = AttentionOptions::parse(call.attributes);
  const int64_t rows = call["queries"].size(0);
  const VisibleKeys visible = visible_keys(call, options);
  const int64_t kv_heads = visible.keys.size(0);
  const int64_t length = visible.keys.size(1);

  // The heads that share a KV head become more rows: [kv_heads, rows * sharing, key size].
  Tensor queries = reshape(prepared_queries(call), {rows, kv_heads, -1});
  queries = reshape(transpose(queries, {1, 0, 2}), {kv_heads, -1, visible.keys.size(2)});
  queries = to_cache_axes(queries, call["key_cache"].spec());
  Tensor scores =
      apply_single(kMatmulOp, {queries * options.scale, visible.keys}, {{"transposed", 1}});
  scores = soft_capped(reshape(scores, {kv_heads, rows, -1, length}), options.soft_cap);
  Tensor mixed = matmul(reshape(attention_weights(scores, call, visible), {kv_heads, -1, length}),
                        visible.values);
  mixed = from_cache_axes(mixed, caches_of(call).back().spec());
  return reshape(transpose(reshape(mixed, {kv_heads, rows, -1}), {1, 0, 2}), {rows, -1});
}

AttentionCall without(const AttentionCall& call, std::initializer_list<std::string_view> roles) {
  AttentionCall rest(call.attributes);
  for (const std::string& role : call.roles()) {
    if (std::ranges::count(roles, role) == 0) {
      rest.add(role, call[role]);
    }
  }
  return rest;
}

/// A row sees later rows too, so all are written before any attends.
Tensors attend_both_ways_in_slots(AttentionCall call) {
  Tensors results;
  if (call.has("keys")) {
    AttentionCall write = without(call, {"queries", "query_norm", "sinks", "slopes"});
    write.attributes.erase("bidirectional");
    results = run_slot_by_slot(kCacheWriteOp, write);
    call.replace("key_cache", results[0]);
    if (call.has("value_cache")) {
      call.replace("value_cache", results[1]);
    }
  }
  const AttentionCall read = without(call, {"keys", "values", "key_norm"});
  results.insert(results.begin(), run_slot_by_slot(kAttendOp, read, true)[0]);
  return results;
}

Tensors decompose_attention(const Tensors& operands, const Attributes& attributes) {
  AttentionCall call(operands, attributes);
  if (Batch::of(call).kind == BatchKind::kAnySlots && attributes.flag("bidirectional")) {
    return attend_both_ways_in_slots(call);
  }
  if (Batch::of(call).kind != BatchKind::kSequence) {
    return run_slot_by_slot(!call.has("keys")     ? kAttendOp
                            : call.has("queries") ? kAttentionOp
                                                  : kCacheWriteOp,
                            call);
  }
  Tensors results;
  if (call.has("keys")) {
    write_to_caches(call);
    results = caches_of(call);
  }
  if (call.has("queries")) {
    results.insert(results.begin(), attend_to_caches(call));
  }
  return results;
}

/// The decomposition stores the scores twice, and decodes a quantized cache.
int64_t portable_attention_bytes(const TensorSpecs& operands, const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const AttentionSizes sizes(call);
  int64_t floats = 2 * sizes.batch.rows * sizes.heads * sizes.capacity;
  for (const TensorSpec& cache : caches_of(call)) {
    floats += cache.is_packed() ? element_count(cache.shape) : 0;
  }
  return floats * size_of(DType::kF32);
}

constexpr Op attention_op(std::string_view name, std::string_view updates) {
  return {
      .name = name,
      .infer = infer_attention,
      .decompose = decompose_attention,
      .reads_packed =
          [](const TensorSpecs&, const Attributes& attributes, size_t operand) {
            return has_role(attributes, operand, {"key_cache", "value_cache"});
          },
      .is_row_wise =
          [](const TensorSpecs&, const Attributes& attributes, size_t operand) {
            return has_role(attributes, operand, {"queries", "keys", "values", "cosines", "sines"});
          },
      .updates = updates,
      .scratch_bytes = portable_attention_bytes,
  };
}

void add_cache(AttentionCall& call, const KvCache& cache, const Batch& batch) {
  batch.add_to(call.add("key_cache", cache.keys).add("value_cache", cache.values));
  if (cache.is_ring) {
    call.attributes["ring"] = int64_t{1};
  }
}

}  // namespace

const Op kCacheWriteOp = attention_op("cache_write", "key_cache,value_cache");
const Op kAttendOp = attention_op("attend", "");
const Op kAttentionOp = attention_op("attention", "key_cache,value_cache");

Tensor prepared_queries(const NamedOperands<Tensor>& call) {
  return prepared_heads(call, "queries", "query_norm");
}

Tensors vectors_to_store(const NamedOperands<Tensor>& call) {
  const Tensor prepared = prepared_heads(call, "keys", "key_norm");
  if (!call.has("values")) {
    // The last elements of a latent key are values too, so only its first may become NaN.
    const auto [keys, values] = with_overflow_in_keys(slice(prepared, 1, 0, 1), prepared);
    return {select(equal(iota(prepared.size(1)), 0), keys, values)};
  }
  const auto [keys, values] = with_overflow_in_keys(prepared, call["values"]);
  return {keys, values};
}

AttentionSizes::AttentionSizes(const NamedOperands<TensorSpec>& call) {
  const Shape& rows = call.values().at(0).shape;
  const Shape& keys = call["key_cache"].shape;
  const Shape values = caches_of(call).back().shape;
  if (rows.size() != 2 || keys.size() != 3 || values.size() != 3 || keys[0] != values[0] ||
      keys[1] != values[1]) {
    fail("rows ", rows, " do not fit caches ", keys, " and ", values);
  }
  batch = BatchShape::of(call.attributes, rows[0]);
  batch.check(call["span"]);
  kv_heads = one_slot_of(call["key_cache"], batch.slots).shape[0];
  capacity = keys[1];
  key_size = keys[2];
  value_size = call.has("value_cache") ? values[2] : call.attributes.integer("latent_size", 0);
  if (!call.has("value_cache") &&
      (is_quantized_cache(call["key_cache"]) || kv_heads != 1 || value_size >= key_size ||
       (call.has("queries") && value_size < 1))) {
    fail("a latent cache is one head of f16, whose last elements are its values");
  }
  if (batch.kind != BatchKind::kAnySlots && batch.rows > capacity) {
    fail("rows ", rows, " do not fit caches ", keys, " and ", values);
  }
  if (call.attributes.flag("ring") && is_quantized_cache(call["key_cache"]) &&
      capacity % turbo_quant::kAnchorPeriod != 0) {
    fail("a ring of quantized keys holds a multiple of ", turbo_quant::kAnchorPeriod,
         " positions, not ", capacity);
  }
  if (call.has("queries")) {
    heads = std::max<int64_t>(1, rows[1] / (kv_heads * key_size)) * kv_heads;
  }
  require_floats(call, "queries", {batch.rows, heads * key_size});
  require_floats(call, "keys", {batch.rows, kv_heads * key_size});
  require_floats(call, "values", {batch.rows, kv_heads * value_size});
  require_floats(call, "sinks", {heads});
  require_floats(call, "slopes", {heads});
}

AttentionOptions AttentionOptions::parse(const Attributes& attributes) {
  return {.scale = attributes.number("scale"),
          .soft_cap = attributes.number("soft_cap", 0),
          .window = attributes.integer("window", 0),
          .bidirectional = attributes.flag("bidirectional"),
          .is_chunked = attributes.flag("chunked"),
          .latent_size = attributes.integer("latent_size", 0)};
}

Attributes AttentionOptions::flatten() const {
  Attributes attributes = {{"scale", scale}};
  if (soft_cap != 0) {
    attributes.emplace("soft_cap", soft_cap);
  }
  for (const auto& [name, value] : {std::pair("window", window),
                                    {"bidirectional", bidirectional},
                                    {"chunked", is_chunked},
                                    {"latent_size", latent_size}}) {
    if (value != 0) {
      attributes.emplace(name, value);
    }
  }
  return attributes;
}

KvCache cache_write(const KvCache& cache, const Tensor& keys, const std::optional<Tensor>& values,
                    const Batch& batch) {
  AttentionCall call;
  add_cache(call.add("keys", keys).add("values", values), cache, batch);
  const Tensors written = apply_op(kCacheWriteOp, call);
  return {written[0], cache.values ? std::optional(written[1]) : std::nullopt, cache.is_ring};
}

Tensor attend(const Tensor& queries, const KvCache& cache, const Batch& batch,
              const AttentionOptions& options, const HeadBiases& biases) {
  AttentionCall call(options.flatten());
  add_cache(call.add("queries", queries), cache, batch);
  return apply_op(kAttendOp, call.add("sinks", biases.sinks).add("slopes", biases.slopes))[0];
}

}  // namespace packlane
