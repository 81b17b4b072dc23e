#include "ops/nn/slots.h"

#include <utility>

#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

constexpr int64_t kPlainSpanSize = 2;

TensorSpec one_slot_of(TensorSpec cache, int64_t slots) {
  cache.shape[0] /= slots;
  return cache;
}

/// The operands of attention that have a row for each token.
std::vector<size_t> row_operands(const Attributes& attributes) {
  if (attributes.contains("pairs_halves")) {
    return {kQueries, kKeys, kValues, kSpan + 1, kSpan + 2};
  }
  return {kQueries, kKeys, kValues};
}

/// Takes one slot out of a cache, and puts it back.
class CacheSlot {
 public:
  CacheSlot(const Tensor& cache, int64_t slots, Tensor slot)
      : spec_(cache.spec()),
        slots_(slots),
        slot_(std::move(slot)),
        by_slot_(by_slot(cache, slots)) {}

  [[nodiscard]] Tensor read() const {
    return as_cache(dynamic_slice(by_slot_, 0, slot_, 1), one_slot_of(spec_, slots_));
  }

  /// The whole cache.
  [[nodiscard]] Tensor with(const Tensor& written) const {
    return as_cache(dynamic_update(by_slot_, 0, slot_, by_slot(written, 1)), spec_);
  }

 private:
  static Tensor by_slot(const Tensor& cache, int64_t slots) {
    return reshape(cache.spec().is_packed() ? row_bytes(cache) : cache, {slots, -1});
  }

  static Tensor as_cache(const Tensor& stored, const TensorSpec& spec) {
    return spec.is_packed() ? from_row_bytes(stored, spec) : reshape(stored, spec.shape);
  }

  TensorSpec spec_;
  int64_t slots_;
  Tensor slot_;
  Tensor by_slot_;
};

/// `operands` has a plain span and the whole caches, and `slot` is i32 [1].
Tensors attend_in_slot(Tensors operands, const Attributes& attributes, const Tensor& slot) {
  const int64_t slots = slot_count(operands[kKeys].spec(), operands[kKeyCache].spec());
  const Tensor index = reshape(slot, {});
  const CacheSlot keys(operands[kKeyCache], slots, index);
  const CacheSlot values(operands[kValueCache], slots, index);
  operands[kKeyCache] = keys.read();
  operands[kValueCache] = values.read();
  const Tensors results = apply_op(kAttentionOp, operands, attributes);
  return {results[0], keys.with(results[1]), values.with(results[2])};
}

Tensors attend_row_by_row(const Tensors& operands, const Attributes& attributes) {
  const Tensor& span = operands[kSpan];
  const int64_t rows = operands[kQueries].size(0);
  const Tensor slots = slice(span, 0, kPlainSpanSize, kPlainSpanSize + rows);
  const Tensor positions = row_positions(span, rows);
  const Tensor last_valid = slice(span, 0, 1, 2) - 1;
  const Tensor one = full({1}, 1, DType::kI32);
  Tensors single = operands;
  Tensors outputs;
  for (int row = 0; row < rows; ++row) {
    // A padding row repeats the last valid one, and so writes what the caches hold already.
    const Tensor source = minimum(last_valid, row);
    for (const size_t operand : row_operands(attributes)) {
      single[operand] = gather(operands[operand], source);
    }
    single[kSpan] = concat({gather(positions, source), one}, 0);
    const Tensors results = attend_in_slot(single, attributes, gather(slots, source));
    outputs.push_back(results[0]);
    single[kKeyCache] = results[1];
    single[kValueCache] = results[2];
  }
  return {concat(outputs, 0), single[kKeyCache], single[kValueCache]};
}

TensorSpecs infer_copy_slot(const TensorSpecs& operands, const Attributes& attributes) {
  const int64_t slots = attributes.integer("slots");
  const Shape& shape = operands[0].shape;
  if (shape.size() != 3 || shape != operands[1].shape || slots < 1 || shape[0] % slots != 0) {
    fail("caches ", shape, " and ", operands[1].shape, " do not hold ", slots, " slots");
  }
  if (operands[2].dtype != DType::kI32 || operands[2].shape != Shape{3}) {
    fail("the places are i32[3], not ", to_string(operands[2]));
  }
  return {operands[0], operands[1]};
}

/// It copies the whole slot, as the portable attention does for every token.
Tensors decompose_copy_slot(const Tensors& operands, const Attributes& attributes) {
  const auto copied = [&](const Tensor& cache) {
    const auto slot_at = [&](int64_t place) {
      return CacheSlot(cache, attributes.integer("slots"),
                       reshape(slice(operands[2], 0, place, place + 1), {}));
    };
    return slot_at(1).with(slot_at(0).read());
  };
  return {copied(operands[0]), copied(operands[1])};
}

}  // namespace

const Op kCopySlotOp = {
    .name = "copy_slot",
    .infer = infer_copy_slot,
    .decompose = decompose_copy_slot,
    .reads_packed = [](const TensorSpecs&, const Attributes&, size_t) { return true; },
};

KvCache copy_slot(const KvCache& cache, const Tensor& places, int64_t slots) {
  const Tensors copied =
      apply_op(kCopySlotOp, {cache.keys, cache.values, places}, {{"slots", slots}});
  return {copied[0], copied[1]};
}

int64_t span_size(SpanKind kind, int64_t rows) {
  if (kind == SpanKind::kSlotForEachRow) {
    return kPlainSpanSize + 2 * rows;
  }
  return kind == SpanKind::kOneSlot ? kPlainSpanSize + 1 : kPlainSpanSize;
}

SpanKind span_kind(const TensorSpec& span, int64_t rows) {
  for (const SpanKind kind : {SpanKind::kPlain, SpanKind::kOneSlot, SpanKind::kSlotForEachRow}) {
    if (span.dtype == DType::kI32 && span.shape == Shape{span_size(kind, rows)}) {
      return kind;
    }
  }
  fail("a span is i32[2], or with slots i32[3] or i32[", span_size(SpanKind::kSlotForEachRow, rows),
       "], not ", to_string(span));
}

Tensor row_positions(const Tensor& span, int64_t rows) {
  if (span_kind(span.spec(), rows) == SpanKind::kSlotForEachRow) {
    return slice(span, 0, kPlainSpanSize + rows, span.size(0));
  }
  const Tensor offsets = iota(rows);
  return offsets + slice(span, 0, 0, 1);
}

int64_t slot_count(const TensorSpec& keys, const TensorSpec& cache) {
  if (cache.rank() != 3 || keys.rank() != 2 ||
      cache.shape[0] * cache.shape[2] % keys.shape[1] != 0) {
    fail("a cache ", cache.shape, " is no whole number of slots for keys ", keys.shape);
  }
  return cache.shape[0] * cache.shape[2] / keys.shape[1];
}

TensorSpecs infer_slot_attention(const TensorSpecs& operands, const Attributes& attributes) {
  const Shape& queries = operands[kQueries].shape;
  const int64_t slots = slot_count(operands[kKeys], operands[kKeyCache]);
  if (operands[kValueCache].shape != operands[kKeyCache].shape) {
    fail("caches ", operands[kKeyCache].shape, " and ", operands[kValueCache].shape, " differ");
  }
  TensorSpecs single = operands;
  single[kKeyCache] = one_slot_of(operands[kKeyCache], slots);
  single[kValueCache] = one_slot_of(operands[kValueCache], slots);
  single[kSpan] = {{kPlainSpanSize}, DType::kI32};
  if (span_kind(operands[kSpan], operands[kKeys].shape[0]) == SpanKind::kSlotForEachRow) {
    for (const size_t operand : row_operands(attributes)) {
      Shape& shape = single.at(operand).shape;
      if (shape.size() != 2 || shape[0] != queries.at(0)) {
        fail("an operand ", shape, " lacks a row for each of the queries ", queries);
      }
      shape[0] = 1;
    }
  }
  kAttentionOp.infer(single, attributes);
  return {{queries, DType::kF32}, operands[kKeyCache], operands[kValueCache]};
}

Tensors decompose_slot_attention(const Tensors& operands, const Attributes& attributes) {
  const Tensor& span = operands[kSpan];
  if (span_kind(span.spec(), operands[kQueries].size(0)) == SpanKind::kSlotForEachRow) {
    return attend_row_by_row(operands, attributes);
  }
  Tensors single = operands;
  single[kSpan] = slice(span, 0, 0, kPlainSpanSize);
  return attend_in_slot(single, attributes, slice(span, 0, kPlainSpanSize, kPlainSpanSize + 1));
}

}  // namespace packlane
