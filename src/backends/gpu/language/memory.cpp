#include "backends/gpu/language/memory.h"

#include "base/arithmetic.h"
#include "base/text.h"

namespace packlane::gpu {
namespace {

Scalar as_index(Scalar integer) {
  Code& code = Code::active();
  if (integer->range.is_within(0, 1) && !integer->constant) {
    // IREE would fold the cast into one from a boolean, which it cannot write as SPIR-V.
    return code.pure({"arith.select $0, $1, $2 : index",
                      {equal(integer, 0), code.hoisted({"arith.constant 0 : index"}),
                       code.hoisted({"arith.constant 1 : index"})}});
  }
  return code.pure({"arith.index_castui $0 : i32 to index", {integer}});
}

void store_word(Scalar memref, const std::string& type, Scalar index, Scalar value) {
  Code::active().effect("memref.store $0, $1[$2] : " + type,
                        {bits_as(Type::kInt, value), memref, as_index(index)});
}

}  // namespace

Buffer::Buffer(Scalar binding, const TensorSpec& spec, bool changes)
    : binding_(binding),
      bytes_(spec.stored_bytes()),
      dtype_(spec.is_packed() ? DType::kI8 : spec.dtype),
      changes_(changes) {}

Buffer Buffer::unchanging() const {
  Buffer same = *this;
  same.changes_ = false;
  return same;
}

std::string Buffer::words_type() const {
  return text("memref<", divide_up(bytes_, 4), "xi32>");
}

Scalar Buffer::memref(const std::string& type) const {
  Code& code = Code::active();
  return code.hoisted({"stream.binding.subspan $0[$1] : !stream.binding -> " + type,
                       {binding_, code.hoisted({"arith.constant 0 : index"})}});
}

Scalar Buffer::word(Scalar index, Interval range) const {
  const Instruction load = {"memref.load $0[$1] : " + words_type(),
                            {memref(words_type()), as_index(index)},
                            Type::kInt,
                            range};
  return changes_ ? Code::active().fresh(load) : Code::active().pure(load);
}

Scalar Buffer::word_of_quad(Scalar quad, int64_t lane) const {
  if (changes_ || bytes_ % 16 != 0) {
    return word(quad * 4 + lane);
  }
  Code& code = Code::active();
  const std::string type = text("memref<", bytes_ / 16, "xvector<4xi32>>");
  const Scalar words = code.pure({"memref.load $0[$1] : " + type, {memref(type), as_index(quad)}});
  return code.pure(
      {text("vector.extract $0[", lane, "] : i32 from vector<4xi32>"), {words}, Type::kInt});
}

Scalar Buffer::operator[](Scalar index) const {
  const int64_t size = size_of(dtype_);
  const int64_t per_word = 4 / size;
  const Scalar bits = word(index >> (per_word / 2)) >> (index % per_word * (8 * size));
  return from_stored_bits(bits, dtype_);
}

void Buffer::store(Scalar index, Scalar value) const {
  store_word(memref(words_type()), words_type(), index, value);
}

void Buffer::store_narrow(Scalar index, const Element& element) const {
  const int64_t bits = 8 * size_of(element.dtype);
  const int64_t mask = (1 << bits) - 1;
  const Scalar shift = index % (32 / bits) * bits;
  const auto update = [&](std::string_view op, Scalar operand) {
    Code::active().effect(
        text("%@ = memref.atomic_rmw ", op, " $0, $1[$2] : (i32, ", words_type(), ") -> i32"),
        {operand, memref(words_type()), as_index(index >> (16 / bits))});
  };
  update("andi", (mask << shift) ^ -1);
  update("ori", (stored_bits(element) & mask) << shift);
}

SharedWords::SharedWords(int64_t size, size_t number)
    : type_(text("memref<", size, "xi32, #gpu.address_space<workgroup>>")),
      // The number keeps arrays of the same size apart.
      memref_(Code::active().hoisted({"memref.alloc() : " + type_, {number}})) {}

Scalar SharedWords::load(Scalar index, Type type) const {
  return bits_as(type,
                 Code::active().fresh(
                     {"memref.load $0[$1] : " + type_, {memref_, as_index(index)}, Type::kInt}));
}

void SharedWords::store(Scalar index, Scalar value) const {
  store_word(memref_, type_, index, value);
}

void barrier() {
  Code::active().effect("gpu.barrier");
}

}  // namespace packlane::gpu
