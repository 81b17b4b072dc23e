#include "backends/gpu/kernels/matrix.h"

#include <algorithm>
#include <bit>
#include <map>
#include <mutex>
#include <numeric>

#include "base/arithmetic.h"
#include "encoding/block_grid.h"
#include "packlane/tensor/ops.h"
#include "tensor/named_operands.h"
#include "tensor/recorder.h"
#include "tensor/storage.h"
#include "tensor/turbo_quant.h"

namespace packlane::gpu {
namespace {

using Numbers = std::vector<int64_t>;

/// A window starts at a multiple of this many rows, and so of as many bytes, which any device can
/// bind.
constexpr int64_t kWindowStep = 256;

/// Deriving terms takes a while, and each pass asks about each weight.
std::shared_ptr<const std::vector<BlockFormula::Term>> known_terms(
    const TensorEncoding& encoding, const std::function<Tensor(const Blocks&)>& decode,
    int64_t values) {
  static std::mutex mutex;
  static std::map<std::string, std::shared_ptr<const std::vector<BlockFormula::Term>>> known;
  const std::scoped_lock lock(mutex);
  const auto [entry, is_new] = known.try_emplace(encoding.name());
  if (auto terms = is_new ? BlockFormula::terms_of(encoding, decode, values) : std::nullopt) {
    entry->second = std::make_shared<std::vector<BlockFormula::Term>>(std::move(*terms));
  }
  return entry->second;
}

/// `numbers[index]`. It is the first number plus a term that lists of the same steps share.
Scalar pick(const Numbers& numbers, Scalar index) {
  const auto predicted = [&numbers](size_t i) {
    int64_t sum = numbers[0];
    for (size_t bit = 1; bit <= i; bit *= 2) {
      sum += (i & bit) != 0 ? numbers[bit] - numbers[0] : 0;
    }
    return sum;
  };
  bool follows_bits = true;
  for (size_t i = 0; i < numbers.size(); ++i) {
    follows_bits = follows_bits && numbers[i] == predicted(i);
  }
  Scalar step = 0;
  for (size_t i = 1; i < numbers.size(); i = follows_bits ? 2 * i : i + 1) {
    const int64_t own = numbers[i] - numbers[0];
    step = follows_bits ? step + ((index >> std::countr_zero(i)) & 1) * own
                        : select(equal(index, i), own, step);
  }
  return step + numbers[0];
}

bool can_be_cut(const TensorSpec& weight) {
  const BlockOrder order = weight.stored_order();
  return !order.has_field_planes() && order != BlockOrder::input_block_major() &&
         kWindowStep % order.tile_rows() == 0 && weight.stored_encoding().trailer_bytes() == 0;
}

int64_t bytes_of_a_row(const TensorSpec& weight) {
  return stored_byte_count({1, weight.shape.back()}, weight.stored_encoding());
}

}  // namespace

/// Writes the code for one group. Where a block has several groups, one piece of code serves them
/// all: each offset and constant is picked by the group's number within its block.
class GroupReader {
 public:
  GroupReader(const Matrix& matrix, Launch& launch, const Buffer& buffer, Scalar row, Scalar group)
      : matrix_(matrix),
        launch_(launch),
        buffer_(buffer),
        encoding_(matrix.spec_.stored_encoding()),
        order_(matrix.spec_.stored_order()),
        grid_(matrix.spec_.shape, encoding_),
        block_groups_(std::max<int64_t>(1, matrix.block_values_ / matrix.group_size_)),
        group_blocks_(std::max<int64_t>(1, matrix.group_size_ / matrix.block_values_)),
        within_block_(group % block_groups_),
        lane_(row % order_.tile_rows()),
        first_block_(row / order_.tile_rows() * grid_.strides(order_)[0] +
                     group / block_groups_ * (group_blocks_ * grid_.strides(order_)[1])) {}

  Scalar value(int64_t index) {
    if (matrix_.terms_) {
      return term(matrix_.terms_->size() - 1, index).value;
    }
    const DType dtype = matrix_.spec_.dtype;
    if (order_.has_field_planes()) {
      Scalar bits = 0;
      for (int64_t i = 0; i < size_of(dtype); ++i) {
        bits = bits | ((byte({i}, index) & 0xff) << (8 * i));
      }
      return from_stored_bits(bits, dtype);
    }
    const auto [word, first] = word_around({0}, index);
    return dtype == DType::kF16 ? from_half(word, first > 0)
                                : from_stored_bits(word >> (8 * first), dtype);
  }

 private:
  /// An item of a term's list, for this value of each of the block's groups.
  template <class List>
  [[nodiscard]] Numbers by_group(const List& list, int64_t index) const {
    Numbers numbers;
    for (int64_t group = 0; group < block_groups_; ++group) {
      numbers.push_back(list[(group * matrix_.group_size_ + index) % matrix_.block_values_]);
    }
    return numbers;
  }

  Element term(size_t number, int64_t index) {
    const std::pair key(number, index);
    if (!values_.contains(key)) {
      values_.emplace(key, new_term(number, index));
    }
    return values_.at(key);
  }

  Element new_term(size_t number, int64_t index) {
    const BlockFormula::Term& own = matrix_.terms_->at(number);
    if (own.op == nullptr) {
      return own.constant ? constant(number, *own.constant, index)
                          : Element{byte(by_group(own.offsets, index), index), DType::kI8};
    }
    std::vector<Element> operands;
    operands.reserve(own.operands.size());
    for (const size_t operand : own.operands) {
      operands.push_back(term(operand, index));
    }
    if (own.constant) {
      const Scalar place = clamp(operands[0].value, 0, own.constant->size(0) - 1);
      return {launch_.look_up(*own.constant, place), own.constant->dtype()};
    }
    if (own.op != &kBlendOp) {
      return apply_elementwise(own.op->name, operands, own.attributes);
    }
    Element blend = operands[0];
    for (size_t i = 2; i < operands.size(); i += 2) {
      blend.value = select(equal(operands[i + 1].value, 0), blend.value, operands[i].value);
    }
    return blend;
  }

  Element constant(size_t number, const Tensor& values, int64_t index) {
    const Type type = type_for(values.dtype());
    if (!constants_.contains(number)) {
      const RecorderScope eager(nullptr);
      constants_[number] = (type == Type::kFloat ? bitcast(cast(values, DType::kF32), DType::kI32)
                                                 : cast(values, DType::kI32))
                               .to_ints();
    }
    const Scalar bits = pick(by_group(constants_[number], index), within_block_);
    return {type == Type::kBool ? less(0, bits) : bits_as(type, bits), values.dtype()};
  }

  Scalar byte(const Numbers& offsets, int64_t index) {
    if (const int64_t start = encoding_.block_bytes(); offsets[0] >= start) {
      const int64_t trailer = matrix_.spec_.stored_bytes() - encoding_.trailer_bytes();
      return buffer_[pick(offsets, within_block_) + (trailer - start)];
    }
    const auto [word, first] = word_around(offsets, index);
    return signed_field(word, static_cast<int>(8 * first), 8);
  }

  /// A word that holds the byte at an offset in the block of a value, and the byte's place in it.
  /// The loads are as wide as the address is known to be aligned.
  std::pair<Scalar, int64_t> word_around(const Numbers& offsets, int64_t index) {
    const int64_t lanes = order_.tile_rows();
    const Shape strides = grid_.strides(order_);
    // The address is place + first block * size + lane * unit, as in docs/contract.md.
    Numbers places;
    Numbers sizes;
    Numbers units;
    int64_t alignment = 16;
    for (const int64_t offset : offsets) {
      int64_t start = 0;
      auto field = encoding_.fields().begin();
      for (; offset >= start + field->bytes; ++field) {
        start += field->bytes;
      }
      const bool planes = order_.has_field_planes();
      const int64_t unit = interleaved_unit(*field, order_);
      const int64_t size = planes ? field->bytes : encoding_.block_bytes();
      places.push_back(start * (planes ? grid_.stored_rows(order_) * grid_.blocks_per_row : lanes) +
                       (offset - start) / unit * unit * lanes + (offset - start) % unit +
                       index / matrix_.block_values_ * strides[1] * size);
      sizes.push_back(size);
      units.push_back(unit);
      for (const int64_t step : {places.back() - places[0], strides[0] * size,
                                 group_blocks_ * strides[1] * size, lanes > 1 ? unit : 0}) {
        alignment = std::gcd(alignment, step);
      }
    }
    const int64_t place = places[0];
    for (int64_t& own : places) {
      own -= place;
    }
    const Scalar base = first_block_ * pick(sizes, within_block_) +
                        lane_ * pick(units, within_block_) + pick(places, within_block_);
    if (alignment == 16) {
      return {buffer_.word_of_quad((base >> 4) + place / 16, place % 16 / 4), place % 4};
    }
    if (alignment >= 4) {
      return {buffer_.word((base >> 2) + place / 4), place % 4};
    }
    const Scalar address = base + place / alignment * alignment;
    return {buffer_.word(address >> 2) >> ((address & 3) << 3), place % alignment};
  }

  const Matrix& matrix_;
  Launch& launch_;
  const Buffer& buffer_;
  TensorEncoding encoding_;
  BlockOrder order_;
  BlockGrid grid_;
  /// At least one of these two is 1.
  int64_t block_groups_;
  int64_t group_blocks_;
  Scalar within_block_;
  Scalar lane_;
  Scalar first_block_;
  std::map<std::pair<size_t, int64_t>, Element> values_;
  std::map<size_t, std::vector<int32_t>> constants_;
};

Matrix::Matrix(const TensorSpec& spec, std::shared_ptr<const Terms> terms, int64_t block_values)
    : spec_(spec),
      terms_(std::move(terms)),
      block_values_(block_values),
      blocks_(spec.shape.back() / spec.stored_encoding().block_elements()) {}

std::optional<Matrix> Matrix::of(const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  if (spec.rank() < 2 || !encoding.divides_rows(spec.shape) || !is_float(spec.dtype) ||
      size_of(spec.dtype) > 4) {
    return std::nullopt;
  }
  if (encoding.is_dense()) {
    return Matrix(spec, nullptr, 1);
  }
  const Format* format = format_of(spec);
  if (format == nullptr || turbo_quant::is_turbo_quant(encoding)) {
    return std::nullopt;
  }
  const auto terms = known_terms(encoding, format->decode, encoding.block_elements());
  return terms ? std::optional(Matrix(spec, terms, encoding.block_elements())) : std::nullopt;
}

std::optional<Matrix> Matrix::of_cache(const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  if (!turbo_quant::is_turbo_quant(encoding)) {
    return of(spec);
  }
  const int64_t values = encoding.block_elements() * (turbo_quant::has_residual(encoding) ? 2 : 1);
  const auto terms = known_terms(encoding, turbo_quant::decode_parts, values);
  return terms ? std::optional(Matrix(spec, terms, values)) : std::nullopt;
}

Matrix Matrix::in_groups_of(int64_t size) const {
  Matrix grouped = *this;
  grouped.group_size_ = size;
  const auto fits = [this](int64_t values) {
    return columns() % values == 0 && (block_values_ % values == 0 || values % block_values_ == 0);
  };
  while (!fits(grouped.group_size_)) {
    --grouped.group_size_;
  }
  return grouped;
}

Scalars Matrix::read(Launch& launch, const Buffer& buffer, Scalar row, Scalar group) const {
  GroupReader reader(*this, launch, buffer, row, group);
  Scalars values;
  for (int64_t index = 0; index < group_size_; ++index) {
    values.push_back(reader.value(index));
  }
  return values;
}

std::optional<Obstacle> formula_obstacle(const TensorSpecs& operands, const Attributes& attributes,
                                         std::initializer_list<std::string_view> roles) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (has_role(attributes, i, roles) && !Matrix::of(operands[i])) {
      return Obstacle{i, text("the GPU kernels have no formula for the rows of this ",
                              storage_name(operands[i]), " tensor")};
    }
  }
  return std::nullopt;
}

int64_t rows_in_a_window(const Profile& profile, const TensorSpec& weight) {
  const int64_t rows = element_count(weight.shape) / weight.shape.back();
  if (weight.stored_bytes() <= profile.binding_bytes || !can_be_cut(weight)) {
    return rows;
  }
  // A window may begin and end with rows that nobody asked for.
  const int64_t steps = profile.binding_bytes / bytes_of_a_row(weight) / kWindowStep - 2;
  return std::max<int64_t>(steps, 1) * kWindowStep;
}

RowWindow window_around(ConversionContext& context, const SsaValue& weight, int64_t first,
                        int64_t last) {
  const TensorSpec& spec = weight.spec;
  const int64_t rows = element_count(spec.shape) / spec.shape.back();
  if (rows_in_a_window(profile_of(context), spec) >= rows) {
    return {weight, 0};
  }
  first -= first % kWindowStep;
  TensorSpec part = spec;
  part.shape = {std::min(round_up(last, kWindowStep), rows) - first, spec.shape.back()};
  const TensorSpec whole = spec.is_packed() ? spec : TensorSpec{{rows, part.shape[1]}, spec.dtype};
  const int64_t start = first * bytes_of_a_row(spec);
  const std::string ranges =
      spec.is_packed() ? text(" [", start, ":", start + part.stored_bytes(), "]")
                       : text(" [", first, ":", first + part.shape[0], ", 0:", part.shape[1], "]");
  const SsaValue flat = context.emit("stablehlo.reshape", {weight}, "", whole);
  return {context.emit("stablehlo.slice", {flat}, ranges, part), first};
}

}  // namespace packlane::gpu
