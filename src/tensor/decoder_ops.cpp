#include "tensor/decoder_ops.h"

#include <limits>

#include "base/text.h"
#include "packlane/tensor/layers.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "tensor/kv_cache.h"

namespace packlane {
namespace {

void require_span(const TensorSpec& span) {
  if (span.dtype != DType::kI32 || span.shape != Shape{2}) {
    fail("a span is i32[2], not ", to_string(span));
  }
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

TensorSpecs infer_attention(const TensorSpecs& operands, const Attributes& /*attributes*/) {
  const Shape& queries = operands[kQueries].shape;
  const Shape& keys = operands[kKeys].shape;
  const Shape& cache = operands[kKeyCache].shape;
  require_span(operands[kSpan]);
  if (cache.size() != 3 || queries.size() != 2 || queries[0] > cache[1] ||
      keys != Shape{queries[0], cache[0] * cache[2]} || queries[1] % keys[1] != 0 ||
      operands[kValues].shape != keys || operands[kValueCache].shape != cache) {
    fail("queries ", queries, ", keys ", keys, " and values ", operands[kValues].shape,
         " do not fit caches ", cache, " and ", operands[kValueCache].shape);
  }
  return {{queries, DType::kF32}, operands[kKeyCache], operands[kValueCache]};
}

Tensors decompose_attention(const Tensors& operands, const Attributes& attributes) {
  const int64_t rows = operands[kQueries].size(0);
  const int64_t kv_heads = operands[kKeyCache].size(0);
  const int64_t context = operands[kKeyCache].size(1);
  const int64_t head_size = operands[kKeyCache].size(2);
  const auto rotated = [&](const Tensor& x) {
    if (operands.size() <= kCosines) {
      return x;
    }
    return rotary(x, {operands[kCosines], operands[kSines], attributes.flag("pairs_halves")},
                  head_size);
  };
  const Tensor position = reshape(slice(operands[kSpan], 0, 0, 1), {});
  const WrittenCache keys =
      write_keys(operands[kKeyCache], rotated(operands[kKeys]), operands[kSpan]);
  const WrittenCache values =
      write_values(operands[kValueCache], operands[kValues], operands[kSpan]);

  // The heads that share a KV head become more rows: [kv_heads, rows * sharing, head_size].
  Tensor queries = reshape(rotated(operands[kQueries]), {rows, kv_heads, -1});
  queries = reshape(transpose(queries, {1, 0, 2}), {kv_heads, -1, head_size});
  queries = to_cache_axes(queries, keys.cache.spec());
  Tensor scores = apply_single(kMatmulOp, {queries * attributes.number("scale"), keys.vectors},
                               {{"transposed", 1}});
  scores = reshape(scores, {kv_heads, rows, -1, context});
  const Tensor is_visible = less_equal(iota(context), reshape(iota(rows) + position, {rows, 1, 1}));
  scores = select(is_visible, scores, -std::numeric_limits<double>::infinity());
  Tensor mixed = matmul(reshape(softmax(scores), {kv_heads, -1, context}), values.vectors);
  mixed = from_cache_axes(mixed, values.cache.spec());
  return {reshape(transpose(reshape(mixed, {kv_heads, rows, -1}), {1, 0, 2}), {rows, -1}),
          keys.cache, values.cache};
}

}  // namespace

const Op kValidRowsOp = {
    .name = "valid_rows",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      require_span(operands[1]);
      return {{operands[0].shape, operands[0].dtype}};
    },
    .decompose = [](const Tensors& operands, const Attributes&) { return Tensors{operands[0]}; },
};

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

Tensor rotary(const Tensor& x, const RotaryAngles& angles, int64_t head_size) {
  return apply_single(kRotaryOp, {x, angles.cosines, angles.sines},
                      {{"head_size", head_size}, {"pairs_halves", int64_t{angles.pairs_halves}}});
}

Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, KvCache& cache,
                 const Tensor& span, double scale) {
  const Tensors results = apply_op(
      kAttentionOp, {queries, keys, values, cache.keys, cache.values, span}, {{"scale", scale}});
  cache = {results[1], results[2]};
  return results[0];
}

}  // namespace packlane
