// The decoder is traced on one block. Then each op is asked, from the result backwards, which
// elements of its operands the block's values come from. Views dissolve into those lists.
#include "ops/packed/block_formula.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <map>
#include <numeric>

#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

using Term = BlockFormula::Term;
/// For each value of the block, the index of an element of some tensor.
using Picks = std::vector<int32_t>;

constexpr std::array<std::string_view, 4> kViewOps = {"reshape", "slice", "transpose", "broadcast"};
constexpr std::array<std::string_view, 18> kElementwiseOps = {
    "add",        "subtract", "multiply", "divide",  "maximum",    "minimum",
    "and",        "or",       "xor",      "equal",   "less",       "not_equal",
    "less_equal", "select",   "cast",     "bitcast", "shift_left", "shift_right_logical"};
/// As many sums as keep a CPU's vector units busy.
constexpr int64_t kLastAxis = 4;

/// IREE would select between vectors one lane at a time, so the bits are masked.
Tensors decompose_blend(const Tensors& operands, const Attributes& /*attributes*/) {
  const bool is_float = operands[0].dtype() == DType::kF32;
  const auto masked = [&](size_t i) {
    return (is_float ? bitcast(operands[i], DType::kI32) : operands[i]) & operands[i + 1];
  };
  Tensor blend = masked(0);
  for (size_t i = 2; i < operands.size(); i += 2) {
    blend = blend | masked(i);
  }
  return {is_float ? bitcast(blend, DType::kF32) : blend};
}

Tensor element_indices(const Shape& shape) {
  return reshape(iota(element_count(shape)), shape);
}

Tensor picked(const Tensor& x, const Picks& picks) {
  return gather(reshape(x, {-1}), Tensor({std::ssize(picks)}, picks));
}

class DecoderTape final : public Recorder {
 public:
  DecoderTape(const TensorEncoding& encoding, const std::function<Tensor(const Blocks&)>& decode)
      : block_bytes_(encoding.block_bytes()) {
    Blocks block = {add_step({}, {{1, block_bytes_}, DType::kI8}), encoding};
    if (const int64_t size = encoding.trailer_bytes(); size > 0) {
      block.trailer = add_step({}, {{1, size}, DType::kI8});
    }
    const RecorderScope recording(this);
    result_ = decode(block);
  }

  Tensors record(const Op& op, const Tensors& operands, const Attributes& attributes,
                 const TensorSpecs& results) override {
    if (std::ranges::none_of(operands, &Tensor::is_traced)) {
      const RecorderScope eager(nullptr);
      return apply_op(op, operands, attributes);
    }
    Tensors traced;
    for (const TensorSpec& result : results) {
      traced.push_back(add_step({&op, operands, attributes}, result));
    }
    return traced;
  }

  std::optional<std::vector<Term>> terms(int64_t block_elements) && {
    if (result_->shape() != Shape{1, block_elements} || result_->dtype() != DType::kF32) {
      return std::nullopt;
    }
    term_for(*result_, iota(block_elements).to_ints());
    return is_formula_ ? std::optional(std::move(terms_)) : std::nullopt;
  }

 private:
  /// Without an op it is the block's bytes, or after them the trailer's.
  struct Step {
    const Op* op = nullptr;
    Tensors operands = {};
    Attributes attributes = {};
  };

  Tensor add_step(Step step, const TensorSpec& result) {
    steps_.push_back(std::move(step));
    return TensorAccess::traced(result, 0, steps_.size() - 1);
  }

  size_t add_term(Term term) {
    terms_.push_back(std::move(term));
    return terms_.size() - 1;
  }

  size_t give_up() {
    is_formula_ = false;
    return 0;
  }

  size_t term_for(const Tensor& x, const Picks& picks) {
    if (!x.is_traced()) {
      return add_term({.constant = picked(x, picks)});
    }
    const auto key = std::pair(TensorAccess::slot(x), picks);
    if (!known_.contains(key)) {
      known_[key] = new_term(x, picks);
    }
    return known_.at(key);
  }

  size_t new_term(const Tensor& x, Picks picks) {
    const size_t slot = TensorAccess::slot(x);
    const auto& [op, operands, attributes] = steps_[slot];
    if (op == nullptr) {
      for (int32_t& offset : picks) {
        offset += static_cast<int32_t>(slot == 0 ? 0 : block_bytes_);
      }
      return add_term({.offsets = std::move(picks)});
    }
    if (std::ranges::count(kViewOps, op->name) > 0) {
      const Tensor sources = apply_single(*op, {element_indices(operands[0].shape())}, attributes);
      return term_for(operands[0], picked(sources, picks).to_ints());
    }
    if (op->name == "concat") {
      return concat_term(steps_[slot], picks);
    }
    if (op->name == "take" && !operands[0].is_traced() && operands[0].rank() == 1) {
      return add_term(
          {.op = op, .operands = {term_for(operands[1], picks)}, .constant = operands[0]});
    }
    if (std::ranges::count(kElementwiseOps, op->name) == 0) {
      return give_up();
    }
    Term term = {op, attributes};
    for (const Tensor& operand : operands) {
      const Tensor sources = broadcast_to(element_indices(operand.shape()), x.shape());
      term.operands.push_back(term_for(operand, picked(sources, picks).to_ints()));
    }
    return add_term(std::move(term));
  }

  /// Every part is computed for every value, at the same place within the part.
  size_t concat_term(const Step& step, const Picks& picks) {
    if (size_of(step.operands[0].dtype()) != size_of(DType::kI32)) {
      return give_up();
    }
    Tensors places;
    Tensors owners;
    for (const Tensor& part : step.operands) {
      places.push_back(element_indices(part.shape()));
      owners.push_back(full(part.shape(), static_cast<double>(owners.size()), DType::kI32));
    }
    const auto joined = [&](const Tensors& parts) {
      return picked(apply_single(*step.op, parts, step.attributes), picks);
    };
    Term blend = {&kBlendOp};
    for (int i = 0; i < std::ssize(step.operands); ++i) {
      Picks within_part = joined(places).to_ints();
      for (int32_t& place : within_part) {
        place %= static_cast<int32_t>(element_count(step.operands[i].shape()));
      }
      blend.operands.push_back(term_for(step.operands[i], within_part));
      const Tensor mask = -cast(equal(joined(owners), i), DType::kI32);
      blend.operands.push_back(add_term({.constant = mask}));
    }
    return add_term(std::move(blend));
  }

  int64_t block_bytes_;
  std::vector<Step> steps_;
  std::optional<Tensor> result_;
  std::vector<Term> terms_;
  std::map<std::pair<size_t, Picks>, size_t> known_;
  bool is_formula_ = true;
};

std::optional<Ramp> as_ramp(std::span<const int32_t> numbers, const Shape& axes) {
  const std::vector<int64_t> strides = strides_of(axes);
  Ramp ramp = {numbers[0], {}};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    ramp.steps.push_back(axes[axis] > 1 ? numbers[strides[axis]] - ramp.start : 0);
  }
  for (int64_t i = 0; i < std::ssize(numbers); ++i) {
    int64_t expected = ramp.start;
    for (size_t axis = 0; axis < axes.size(); ++axis) {
      expected += i / strides[axis] % axes[axis] * ramp.steps[axis];
    }
    if (numbers[i] != expected) {
      return std::nullopt;
    }
  }
  return ramp;
}

/// The offsets of a read or an integer constant. Empty for any other term.
std::span<const int32_t> numbers_of(const Term& term) {
  const bool is_integers =
      term.op == nullptr && term.constant && term.constant->dtype() == DType::kI32;
  return is_integers ? elements<int32_t>(*term.constant) : term.offsets;
}

size_t count_ramps(const std::vector<Term>& terms, const Shape& axes) {
  return std::ranges::count_if(terms, [&axes](const Term& term) {
    return !numbers_of(term).empty() && as_ramp(numbers_of(term), axes).has_value();
  });
}

/// Starts with an axis for each bit of a value's index, and joins those that no term tells apart.
Shape fewest_axes(const std::vector<Term>& terms, int64_t block_elements) {
  Shape axes = {block_elements};
  while (axes[0] > 2 && axes[0] % 2 == 0) {
    axes[0] /= 2;
    axes.push_back(2);
  }
  const size_t ramps = count_ramps(terms, axes);
  for (size_t axis = axes.size() - 1; axis > 0; --axis) {
    Shape joined = axes;
    joined[axis - 1] *= joined[axis];
    joined.erase(joined.begin() + static_cast<int64_t>(axis));
    const bool is_last = axis == joined.size();
    if (count_ramps(terms, joined) == ramps && (!is_last || joined.back() <= kLastAxis)) {
      axes = joined;
    }
  }
  return axes;
}

bool are_alike(const Tensor& a, const Tensor& b) {
  return std::ranges::equal(elements<std::byte>(a), elements<std::byte>(b));
}

/// The constant in a box of this rank, with one element along the axes where it does not change.
Tensor compact_constant(const Tensor& constant, const Shape& axes, int64_t first_axis,
                        int64_t rank) {
  Shape shape(first_axis, 1);
  shape.insert(shape.end(), axes.begin(), axes.end());
  shape.resize(rank, 1);
  Tensor box = reshape(constant, shape);
  for (int64_t axis = 0; axis < rank; ++axis) {
    const Tensor first = slice(box, axis, 0, 1);
    box = are_alike(broadcast_to(first, box.shape()), box) ? first : box;
  }
  return box;
}

/// Integers that vary are stored as bytes and widened last. IREE repeats a widening in each product
/// that needs it, but stores any other tensor that two products share. They also span the last
/// axis, since IREE vectorizes the innermost axis of every operand.
Tensor constant_values(const Tensor& constant, const Shape& axes, const Shape& shape,
                       int64_t first_axis) {
  const Tensor stored = [&] {
    const RecorderScope eager(nullptr);
    const Tensor box = compact_constant(constant, axes, first_axis, std::ssize(shape));
    if (element_count(box.shape()) == 1) {
      return reshape(box, {});
    }
    const Tensor wide = broadcast_to(box, broadcast_shapes(box.shape(), {shape.back()}));
    const Tensor narrow = cast(wide, DType::kI8);
    return are_alike(cast(narrow, wide.dtype()), wide) ? narrow : wide;
  }();
  return stored.rank() == 0 ? stored : cast(broadcast_to(stored, shape), constant.dtype());
}

/// Whether the table has at most 16 floats, all of which a signed byte can hold.
bool is_table_of_levels(const Tensor& table) {
  return table.dtype() == DType::kF32 && table.size(0) <= 16 &&
         std::ranges::all_of(elements<float>(table), [](float level) {
           return level == std::trunc(level) && level >= -128 && level < 128;
         });
}

/// Shifts the level out of one of a few words, which is much faster than a gather.
Tensor level_at(std::span<const float> levels, const Tensor& unclamped) {
  std::array<uint32_t, 4> words = {};
  for (size_t i = 0; i < levels.size(); ++i) {
    words.at(i / 4) |= static_cast<uint32_t>(levels[i] + 128) << (i % 4 * 8);
  }
  const Tensor index = clamp(unclamped, 0, static_cast<int>(levels.size() - 1));
  Tensor word = full({}, static_cast<int32_t>(words[0]), DType::kI32);
  for (int i = 1; 4 * i < std::ssize(levels); ++i) {
    word = select(less(index, 4 * i), word, static_cast<int32_t>(words.at(i)));
  }
  return cast(((word >> ((index & 3) << 3)) & 0xff) - 128, DType::kF32);
}

Tensor op_values(const Term& term, const Tensors& operands) {
  if (term.op == &kBlendOp) {
    return kBlendOp.decompose(operands, {})[0];
  }
  if (!term.constant) {
    return apply_single(*term.op, operands, term.attributes);
  }
  return is_table_of_levels(*term.constant) ? level_at(elements<float>(*term.constant), operands[0])
                                            : apply_single(*term.op, {*term.constant, operands[0]});
}

}  // namespace

const Op kBlendOp = {.name = "blend", .decompose = decompose_blend};

std::optional<std::vector<Term>> BlockFormula::terms_of(
    const TensorEncoding& encoding, const std::function<Tensor(const Blocks&)>& decode,
    int64_t values) {
  const RecorderScope eager(nullptr);
  return decode ? DecoderTape(encoding, decode).terms(values) : std::nullopt;
}

std::optional<BlockFormula> BlockFormula::of(const Format& format) {
  const RecorderScope eager(nullptr);
  const int64_t block_elements = format.encoding.block_elements();
  std::optional<std::vector<Term>> terms = terms_of(format.encoding, format.decode, block_elements);
  if (!terms) {
    return std::nullopt;
  }
  Shape axes = fewest_axes(*terms, block_elements);
  if (std::ranges::any_of(*terms, [&axes](const Term& term) {
        return !term.offsets.empty() && !as_ramp(term.offsets, axes);
      })) {
    return std::nullopt;
  }
  return BlockFormula(std::move(*terms), std::move(axes));
}

std::vector<Ramp> BlockFormula::reads() const {
  std::vector<Ramp> ramps;
  for (const Term& term : terms_) {
    if (!term.offsets.empty()) {
      ramps.push_back(as_ramp(term.offsets, axes_).value());
    }
  }
  return ramps;
}

Tensor BlockFormula::values(const Shape& shape, int64_t first_axis,
                            const std::function<Tensor(const Ramp&)>& read) const {
  Tensors values;
  for (const Term& term : terms_) {
    if (term.op != nullptr) {
      Tensors operands;
      for (const size_t operand : term.operands) {
        operands.push_back(values[operand]);
      }
      values.push_back(op_values(term, operands));
    } else if (term.constant) {
      values.push_back(constant_values(*term.constant, axes_, shape, first_axis));
    } else {
      // A compiler would store what is computed before the broadcast, such as all the scales.
      values.push_back(broadcast_to(read(as_ramp(term.offsets, axes_).value()), shape));
    }
  }
  return broadcast_to(values.back(), shape);
}

}  // namespace packlane
