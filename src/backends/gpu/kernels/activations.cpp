#include "backends/gpu/kernels/activations.h"

namespace packlane::gpu {
namespace {

/// A rounded group is its codes, its scale, the sum of its values, and padding to 16 bytes.
constexpr int64_t kScaleWord = kGroupSize / 4;
constexpr int64_t kSumWord = kScaleWord + 1;
constexpr int64_t kRoundedWords = 12;

void store_rounded(const Scalars& values, const Buffer& output, Scalar first_word) {
  Scalar peak = 0.0;
  for (const Scalar value : values) {
    peak = maximum(peak, math("absf", value));
  }
  // A NaN or an infinity lives on in the scale.
  const Scalar scale = peak * (1.0 / 127);
  const Scalar factor = select(less(0x1p-120, scale), 1 / scale, 0);
  Scalar sum = 0;
  for (int64_t word = 0; word < kScaleWord; ++word) {
    Scalar codes = 0;
    for (int64_t i = 0; i < 4; ++i) {
      codes = codes | ((to_int(math("roundeven", values[4 * word + i] * factor)) & 255) << (8 * i));
    }
    output.store(first_word + word, codes);
    sum = dot_bytes(codes, 0x01010101, sum);
  }
  output.store(first_word + kScaleWord, scale);
  output.store(first_word + kSumWord, scale * to_float(sum));
}

SsaValue emit_rounding(ConversionContext& context, const SsaValue& x, int64_t columns,
                       const std::optional<RowNorm>& norm) {
  const int64_t rows = element_count(x.spec.shape) / columns;
  const int64_t groups = columns / kGroupSize;
  Launch launch(context, {rows});
  const Scalar row = launch.workgroup(0);
  Arrays inputs = {window_of(launch.read(x), {1, columns}, row * columns)};
  if (norm) {
    for (const SsaValue& weight : norm->weights) {
      inputs.push_back(window_of(launch.read(weight), weight.spec.shape));
    }
    inputs = evaluate_together(launch, norm->function, inputs);
  }
  const Buffer output = launch.write({{rows, groups, kRoundedWords}, DType::kI32});
  launch.distribute(groups, [&](Scalar group) {
    Scalars values;
    for (int64_t i = 0; i < kGroupSize; ++i) {
      values.push_back(inputs[0].at(group * kGroupSize + i));
    }
    store_rounded(values, output, (row * groups + group) * kRoundedWords);
  });
  return launch.finish("round")[0];
}

}  // namespace

Activations::Activations(ConversionContext& context, const SsaValue& x, int64_t columns,
                         const std::optional<RowNorm>& norm, bool is_rounded)
    : value_(x), columns_(columns), is_rounded_(is_rounded) {
  if (is_rounded) {
    value_ = emit_rounding(context, x, columns, norm);
  } else if (norm) {
    const int64_t rows = element_count(x.spec.shape) / columns;
    const SsaValue flat = context.emit("stablehlo.reshape", {x}, "", {{rows, columns}});
    std::vector<RowOperand> operands = {{flat, true}};
    for (const SsaValue& weight : norm->weights) {
      operands.push_back({weight, false});
    }
    value_ = emit_by_rows(context, "norm", rows, norm->function, operands)[0];
  }
}

int64_t Activations::group_words(int64_t values) const {
  return is_rounded_ ? kSumWord + 1 : values;
}

Scalar Activations::first_word(Scalar row, Scalar group, int64_t values) const {
  return (row * (columns_ / values) + group) * (is_rounded_ ? kRoundedWords : values);
}

Scalars Activations::read(const Buffer& buffer, Scalar row, Scalar group, int64_t values) const {
  const Scalar first = first_word(row, group, values);
  Scalars words;
  for (int64_t i = 0; i < group_words(values); ++i) {
    words.push_back(values % 4 == 0 ? buffer.word_of_quad((first >> 2) + i / 4, i % 4)
                                    : buffer.word(first + i));
  }
  return words;
}

Scalar add_products(Scalar total, const WeightGroup& weights, const Scalars& x) {
  const auto number = [&x](size_t word) { return bits_as(Type::kFloat, x[word]); };
  for (size_t i = 0; i < weights.codes.size() && weights.runs.empty(); ++i) {
    total = multiply_add(weights.codes[i], number(i), total);
  }
  size_t word = 0;
  for (const WeightGroup::Run& run : weights.runs) {
    Scalar products = 0;
    Scalar codes = 0;
    for (const size_t last = word + run.words; word < last; ++word) {
      products = dot_bytes(weights.codes[word], x[word], products);
      codes = dot_bytes(x[word], 0x01010101, codes);
    }
    total = multiply_add(run.scale * number(kScaleWord), to_float(products), total);
    if (run.offset) {
      const Scalar sum =
          weights.runs.size() == 1 ? number(kSumWord) : number(kScaleWord) * to_float(codes);
      total = multiply_add(*run.offset, sum, total);
    }
  }
  return total;
}

}  // namespace packlane::gpu
