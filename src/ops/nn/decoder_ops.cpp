#include "ops/nn/decoder_ops.h"

#include <algorithm>
#include <limits>
#include <numeric>

#include "base/text.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "ops/nn/kv_cache.h"
#include "ops/nn/slots.h"

namespace packlane {
namespace {

SpanKind span_kind_for(const TensorSpec& batch, const TensorSpec& span) {
  return span_kind(span, batch.shape.empty() ? 1 : batch.shape[0]);
}

TensorSpecs infer_split(const TensorSpecs& operands, const Attributes& attributes) {
  const std::vector<int64_t>& widths = attributes.list("widths");
  Shape shape = operands[0].shape;
  if (shape.empty() || std::reduce(widths.begin(), widths.end()) != shape.back()) {
    fail("parts of ", widths, " do not fill the last axis of ", shape);
  }
  TensorSpecs parts;
  for (const int64_t width : widths) {
    shape.back() = width;
    parts.push_back({shape, operands[0].dtype});
  }
  return parts;
}

Tensors decompose_split(const Tensors& operands, const Attributes& attributes) {
  Tensors parts;
  int64_t start = 0;
  for (const int64_t width : attributes.list("widths")) {
    parts.push_back(slice(operands[0], -1, start, start + width));
    start += width;
  }
  return parts;
}

TensorSpecs infer_head_norm(const TensorSpecs& operands, const Attributes& /*attributes*/) {
  const Shape& x = operands[0].shape;
  const Shape& weight = operands[1].shape;
  if (x.size() != 2 || weight.size() != 1 || x[1] % weight[0] != 0) {
    fail("a weight of shape ", weight, " does not fit the heads of ", x);
  }
  return {{x, DType::kF32}};
}

Tensors decompose_head_norm(const Tensors& operands, const Attributes& attributes) {
  const Tensor heads = reshape(operands[0], {-1, operands[1].size(0)});
  return {reshape(rms_norm(heads, operands[1], attributes.number("epsilon")), operands[0].shape())};
}

TensorSpecs infer_rotary(const TensorSpecs& operands, const Attributes& attributes) {
  const Shape& x = operands[0].shape;
  const Shape& angles = operands[1].shape;
  const int64_t head_size = attributes.integer("head_size");
  if (x.size() != 2 || angles.size() != 2 || operands[2].shape != angles || x[0] != angles[0] ||
      2 * angles[1] > head_size || x[1] % head_size != 0) {
    fail("angles ", angles, " do not fit ", x, " with heads of ", head_size);
  }
  return {{x, DType::kF32}};
}

Tensors decompose_rotary(const Tensors& operands, const Attributes& attributes) {
  const int64_t rows = operands[0].size(0);
  const int64_t pairs = operands[1].size(1);
  const int64_t head_size = attributes.integer("head_size");
  const Tensor heads = reshape(operands[0], {rows, -1, head_size});
  // The two elements of a pair lie along `axis`.
  const bool halves = attributes.flag("pairs_halves");
  const int64_t axis = halves ? 2 : 3;
  const Tensor turned = reshape(slice(heads, 2, 0, 2 * pairs),
                                halves ? Shape{rows, -1, 2, pairs} : Shape{rows, -1, pairs, 2});
  const Shape angle_shape = halves ? Shape{rows, 1, 1, pairs} : Shape{rows, 1, pairs, 1};
  const Tensor cosines = reshape(operands[1], angle_shape);
  const Tensor sines = reshape(operands[2], angle_shape);
  const Tensor first = slice(turned, axis, 0, 1);
  const Tensor second = slice(turned, axis, 1, 2);
  Tensor result =
      concat({first * cosines - second * sines, first * sines + second * cosines}, axis);
  result = reshape(result, {rows, -1, 2 * pairs});
  if (2 * pairs < head_size) {
    result = concat({result, slice(heads, 2, 2 * pairs, head_size)}, 2);
  }
  return {reshape(result, operands[0].shape())};
}

TensorSpecs infer_attention(const TensorSpecs& operands, const Attributes& attributes) {
  const Shape& queries = operands[kQueries].shape;
  const Shape& keys = operands[kKeys].shape;
  const Shape& cache = operands[kKeyCache].shape;
  if (span_kind_for(operands[kQueries], operands[kSpan]) != SpanKind::kPlain) {
    return infer_slot_attention(operands, attributes);
  }
  if (cache.size() != 3 || queries.size() != 2 || queries[0] > cache[1] ||
      keys != Shape{queries[0], cache[0] * cache[2]} || queries[1] % keys[1] != 0 ||
      operands[kValues].shape != keys || operands[kValueCache].shape != cache) {
    fail("queries ", queries, ", keys ", keys, " and values ", operands[kValues].shape,
         " do not fit caches ", cache, " and ", operands[kValueCache].shape);
  }
  if (const auto options = AttentionOptions::parse(attributes);
      options.bidirectional && options.window != 0) {
    fail("a window needs causal attention");
  }
  return {{queries, DType::kF32}, operands[kKeyCache], operands[kValueCache]};
}

/// The stretch of the caches that some row of a batch sees.
struct VisibleKeys {
  /// [kv_heads, length, head_size]
  Tensor keys;
  Tensor values;
  /// Booleans [rows, 1, length].
  Tensor mask;
};

VisibleKeys visible_keys(Tensor keys, Tensor values, int64_t rows, const Tensor& span,
                         const AttentionOptions& options) {
  const int64_t context = keys.size(1);
  const bool has_window = options.window != 0 && options.window < context;
  const auto window = static_cast<int>(options.window);
  const Tensor position = reshape(slice(span, 0, 0, 1), {});
  const Tensor last_valid = reshape(slice(span, 0, 1, 2), {}) + position - 1;
  // Padding rows see what the last valid one does, so that none is left without a key.
  Tensor last_seen = options.bidirectional ? broadcast_to(last_valid, {rows})
                                           : minimum(iota(rows) + position, last_valid);
  last_seen = reshape(last_seen, {rows, 1, 1});

  const int64_t length = has_window ? std::min(context, options.window + rows - 1) : context;
  Tensor positions = iota(length);
  if (length < context) {
    const Tensor start = clamp(position - (window - 1), 0, static_cast<int>(context - length));
    keys = dynamic_slice(keys, 1, start, length);
    values = dynamic_slice(values, 1, start, length);
    positions = positions + start;
  }
  const Tensor mask = less_equal(positions, last_seen);
  return {keys, values, has_window ? mask & greater(positions, last_seen - window) : mask};
}

/// A masked value is still multiplied by its weight of 0, so one that is not finite would spoil
/// every later text in the cache. A masked key is harmless. So a row whose value is too large for
/// f16 gets a value of 0 and a key of NaN, and only the rows that see it become NaN.
std::pair<Tensor, Tensor> with_overflow_in_keys(const Tensor& keys, const Tensor& values) {
  constexpr double kLargestF16 = 65504;
  const Tensor fits = less_equal(abs(values), kLargestF16);
  const Tensor marked_keys = select(fits, keys, std::numeric_limits<double>::quiet_NaN());
  return {marked_keys, select(fits, values, 0.0)};
}

Tensors decompose_attention(const Tensors& operands, const Attributes& attributes) {
  if (span_kind_for(operands[kQueries].spec(), operands[kSpan].spec()) != SpanKind::kPlain) {
    return decompose_slot_attention(operands, attributes);
  }
  const auto options = AttentionOptions::parse(attributes);
  const auto extras = AttentionExtras<Tensor>::parse(operands, attributes);
  const int64_t rows = operands[kQueries].size(0);
  const int64_t kv_heads = operands[kKeyCache].size(0);
  const int64_t head_size = operands[kKeyCache].size(2);
  const auto prepared = [&](const Tensor& x, const std::optional<Tensor>& norm) {
    Tensor normed = norm ? head_norm(x, *norm, extras.epsilon) : x;
    if (!extras.cosines || !extras.sines) {
      return normed;
    }
    return rotary(normed, {*extras.cosines, *extras.sines, attributes.flag("pairs_halves")},
                  head_size);
  };
  const auto [fresh_keys, fresh_values] =
      with_overflow_in_keys(prepared(operands[kKeys], extras.key_norm), operands[kValues]);
  const WrittenCache keys = write_keys(operands[kKeyCache], fresh_keys, operands[kSpan]);
  const WrittenCache values = write_values(operands[kValueCache], fresh_values, operands[kSpan]);
  const VisibleKeys visible =
      visible_keys(keys.vectors, values.vectors, rows, operands[kSpan], options);
  const int64_t length = visible.keys.size(1);

  // The heads that share a KV head become more rows: [kv_heads, rows * sharing, head_size].
  Tensor queries = reshape(prepared(operands[kQueries], extras.query_norm), {rows, kv_heads, -1});
  queries = reshape(transpose(queries, {1, 0, 2}), {kv_heads, -1, head_size});
  queries = to_cache_axes(queries, keys.cache.spec());
  Tensor scores =
      apply_single(kMatmulOp, {queries * options.scale, visible.keys}, {{"transposed", 1}});
  scores = soft_capped(reshape(scores, {kv_heads, rows, -1, length}), options.soft_cap);
  scores = select(visible.mask, scores, -std::numeric_limits<double>::infinity());
  Tensor mixed = matmul(reshape(softmax(scores), {kv_heads, -1, length}), visible.values);
  mixed = from_cache_axes(mixed, values.cache.spec());
  return {reshape(transpose(reshape(mixed, {kv_heads, rows, -1}), {1, 0, 2}), {rows, -1}),
          keys.cache, values.cache};
}

}  // namespace

const Op kValidRowsOp = {
    .name = "valid_rows",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      span_kind_for(operands[0], operands[1]);
      return {{operands[0].shape, operands[0].dtype}};
    },
    .decompose = [](const Tensors& operands, const Attributes&) { return Tensors{operands[0]}; },
};

const Op kSplitOp = {.name = "split", .infer = infer_split, .decompose = decompose_split};

const Op kHeadNormOp = {
    .name = "head_norm", .infer = infer_head_norm, .decompose = decompose_head_norm};

const Op kRotaryOp = {.name = "rotary", .infer = infer_rotary, .decompose = decompose_rotary};

const Op kAttentionOp = {
    .name = "attention",
    .infer = infer_attention,
    .decompose = decompose_attention,
    .reads_packed = [](const TensorSpecs&, const Attributes&,
                       size_t operand) { return operand == kKeyCache || operand == kValueCache; },
};

Tensor valid_rows(const Tensor& x, const Tensor& span) {
  return apply_single(kValidRowsOp, {x, span});
}

Tensors split(const Tensor& x, const std::vector<int64_t>& widths) {
  return apply_op(kSplitOp, {x}, {{"widths", widths}});
}

Tensor soft_capped(const Tensor& x, double cap) {
  return cap == 0 ? x : tanh(x / cap) * cap;
}

Tensor head_norm(const Tensor& x, const Tensor& weight, double epsilon) {
  return apply_single(kHeadNormOp, {x, cast(weight, DType::kF32)}, {{"epsilon", epsilon}});
}

Tensor rotary(const Tensor& x, const RotaryAngles& angles, int64_t head_size) {
  return apply_single(kRotaryOp, {x, angles.cosines, angles.sines},
                      {{"head_size", head_size}, {"pairs_halves", int64_t{angles.pairs_halves}}});
}

AttentionOptions AttentionOptions::parse(const Attributes& attributes) {
  return {.scale = attributes.number("scale"),
          .soft_cap = attributes.contains("soft_cap") ? attributes.number("soft_cap") : 0,
          .window = attributes.contains("window") ? attributes.integer("window") : 0,
          .bidirectional = attributes.flag("bidirectional")};
}

Attributes AttentionOptions::flatten() const {
  Attributes attributes = {{"scale", scale}};
  if (soft_cap != 0) {
    attributes.emplace("soft_cap", soft_cap);
  }
  if (window != 0) {
    attributes.emplace("window", window);
  }
  if (bidirectional) {
    attributes.emplace("bidirectional", int64_t{1});
  }
  return attributes;
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, KvCache& cache,
                 const Tensor& span, const AttentionOptions& options) {
  const Tensors results = apply_op(
      kAttentionOp, {queries, keys, values, cache.keys, cache.values, span}, options.flatten());
  cache = {results[1], results[2]};
  return results[0];
}

}  // namespace packlane
