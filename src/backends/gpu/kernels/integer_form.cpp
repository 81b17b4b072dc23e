#include "backends/gpu/kernels/integer_form.h"

#include <algorithm>

namespace packlane::gpu {
namespace {

constexpr int kEachByte = 0x01010101;

/// Four values, each of which is scale * code + offset.
struct Quad {
  Scalars codes;
  Scalar scale = 1.0;
  std::optional<Scalar> offset = std::nullopt;
};

bool are_same(const Scalars& values) {
  return std::ranges::count(values, values[0]) == std::ssize(values);
}

bool are_all(const Scalars& values, std::string_view op) {
  return std::ranges::all_of(values, [op](Scalar value) { return value->is(op); });
}

bool are_within(const Scalars& values, int64_t least, int64_t most) {
  return std::ranges::all_of(values,
                             [=](Scalar value) { return value->range.is_within(least, most); });
}

Scalars operands_at(const Scalars& values, size_t index) {
  Scalars operands;
  for (const Scalar value : values) {
    operands.push_back(value->operands[index]);
  }
  return operands;
}

bool are_bytes_of_one_word(const Scalars& values) {
  for (int i = 0; i < 4; ++i) {
    if (!values[i]->is(kSignedField) ||
        values[i] != signed_field(values[0]->operands[2], 8 * i, 8)) {
      return false;
    }
  }
  return true;
}

/// The low bytes of four integers as one word. Where the same was done to each byte of a word, it
/// is now done to the whole word.
Scalar low_bytes(const Scalars& values) {
  if (are_bytes_of_one_word(values)) {
    return values[0]->operands[2];
  }
  const auto of_operand = [&values](size_t index) { return low_bytes(operands_at(values, index)); };
  if (are_all(values, "arith.andi")) {
    return of_operand(0) & of_operand(1);
  }
  if (are_all(values, "arith.ori")) {
    return of_operand(0) | of_operand(1);
  }
  if (are_all(values, "arith.select") && are_same(operands_at(values, 0))) {
    return select(values[0]->operands[0], of_operand(1), of_operand(2));
  }
  const bool is_left = are_all(values, "arith.shli");
  if ((is_left || (are_all(values, "arith.shrui") && are_within(operands_at(values, 0), 0, 255))) &&
      are_same(operands_at(values, 1))) {
    const Scalar count = values[0]->operands[1];
    return is_left ? (of_operand(0) << count) & (((255 << count) & 255) * kEachByte)
                   : (of_operand(0) >> count) & ((255 >> count) * kEachByte);
  }
  Scalar word = 0;
  for (int i = 0; i < 4; ++i) {
    word = word | ((values[i] & 255) << (8 * i));
  }
  return word;
}

std::optional<Quad> quad_of_integers(const Scalars& integers) {
  if (are_all(integers, "arith.subi") && are_same(operands_at(integers, 1)) &&
      are_within(operands_at(integers, 0), -128, 127)) {
    return Quad{operands_at(integers, 0), 1.0, to_float(0 - integers[0]->operands[1])};
  }
  return are_within(integers, -128, 127) ? std::optional(Quad{integers}) : std::nullopt;
}

std::optional<Quad> quad_of(const Scalars& values);

/// The product of two operands that both vary, such as a level and its sign.
std::optional<Quad> quad_of_product(const Scalars& values) {
  const std::optional<Quad> left = quad_of(operands_at(values, 0));
  const std::optional<Quad> right = quad_of(operands_at(values, 1));
  if (!left || !right || left->offset || right->offset) {
    return std::nullopt;
  }
  Quad product = {{}, left->scale * right->scale};
  for (size_t i = 0; i < values.size(); ++i) {
    product.codes.push_back(left->codes[i] * right->codes[i]);
  }
  return are_within(product.codes, -128, 127) ? std::optional(product) : std::nullopt;
}

std::optional<Quad> quad_of(const Scalars& values) {
  if (are_all(values, "arith.sitofp")) {
    return quad_of_integers(operands_at(values, 0));
  }
  const bool is_product = are_all(values, "arith.mulf");
  const bool is_difference = are_all(values, "arith.subf");
  if (!is_product && !is_difference && !are_all(values, "arith.addf")) {
    return std::nullopt;
  }
  const size_t shared = are_same(operands_at(values, 1)) || is_difference ? 1 : 0;
  if (!are_same(operands_at(values, shared))) {
    return is_product ? quad_of_product(values) : std::nullopt;
  }
  std::optional<Quad> quad = quad_of(operands_at(values, 1 - shared));
  const Scalar other = values[0]->operands[shared];
  if (quad && is_product) {
    quad->scale = quad->scale * other;
    quad->offset = quad->offset ? std::optional(*quad->offset * other) : std::nullopt;
  } else if (quad) {
    const Scalar term = is_difference ? other * -1 : other;
    quad->offset = quad->offset ? *quad->offset + term : term;
  }
  return quad;
}

}  // namespace

WeightGroup WeightGroup::map(const std::function<Scalar(Scalar)>& replace) const {
  WeightGroup mapped = *this;
  for (Scalar& word : mapped.codes) {
    word = replace(word);
  }
  for (Run& run : mapped.runs) {
    run.scale = replace(run.scale);
    run.offset = run.offset ? std::optional(replace(*run.offset)) : std::nullopt;
  }
  return mapped;
}

std::optional<WeightGroup> as_integers(const Scalars& values) {
  WeightGroup group;
  for (auto first = values.begin(); values.end() - first >= 4; first += 4) {
    const std::optional<Quad> quad = quad_of({first, first + 4});
    if (!quad) {
      return std::nullopt;
    }
    group.codes.push_back(low_bytes(quad->codes));
    if (group.runs.empty() || group.runs.back().scale != quad->scale ||
        group.runs.back().offset != quad->offset) {
      group.runs.push_back({0, quad->scale, quad->offset});
    }
    ++group.runs.back().words;
  }
  return 4 * group.codes.size() == values.size() ? std::optional(group) : std::nullopt;
}

}  // namespace packlane::gpu
