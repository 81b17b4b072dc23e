#include "ops/packed/typed_weight.h"

#include <bit>
#include <cmath>

#include "ops/nn/filters.h"
#include "ops/packed/factors.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

using TypedCall = NamedOperands<Tensor>;

const Op kWidenCodesOp = {
    .name = "widen_codes",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      return {{operands[0].shape, dtype_attribute(attributes)}};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes&, const TensorSpecs& results) {
          const Tensor bytes = unsqueeze(cast(stored_bytes(operands[0]), DType::kI32) & 0xff, 0);
          const Tensor codes = (split_bits(bytes, 4, 2, 1) ^ 8) - 8;
          return Tensors{cast(reshape(codes, results[0].shape), results[0].dtype)};
        },
    .reads_packed = any_operand,
};

const Op kTakeCodesOp = {
    .name = "take_codes",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      return {TensorSpec{{operands[1].shape[0], operands[0].shape[1]}}.with_tensor_encoding(
          nibble_encoding())};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes&, const TensorSpecs& results) {
          return Tensors{from_stored_bytes(picked_row_bytes(operands[0], operands[1]), results[0])};
        },
    .reads_packed = any_operand,
};

Tensor widened_codes(const Tensor& codes, DType dtype) {
  return codes.spec().is_packed()
             ? apply_single(kWidenCodesOp, {codes}, {{"dtype", as_attribute(dtype)}})
             : cast(codes, dtype);
}

/// f32 [rows, columns]
Tensor dequantized(const TypedCall& call) {
  const Shape shape = call["codes"].shape();
  const auto factor = [&call](std::string_view role) {
    return unsqueeze(cast(call[role], DType::kF32), 2);
  };
  Tensor values =
      reshape(widened_codes(call["codes"], DType::kF32), {shape[0], call["scales"].size(1), -1});
  if (call.has("zero_points")) {
    values = values - factor("zero_points");
  } else if (const int64_t zero_point = call.attributes.integer("zero_point", 0); zero_point != 0) {
    values = values - static_cast<double>(zero_point);
  }
  values = values * factor("scales");
  return reshape(call.has("offsets") ? values + factor("offsets") : values, shape);
}

Tensors decompose_quantized_matmul(const Tensors& operands, const Attributes& attributes) {
  const TypedCall call(operands, attributes);
  if (call.has("scales")) {
    return {apply_single(kDotOp, {call["x"], dequantized(call)}, {{"transposed", 1}})};
  }
  // Compilers take a scale for each index only of the last axis.
  const Tensor codes = transpose(widened_codes(call["codes"], DType::kI8));
  return {
      apply_single(kDotOp, {call["x"], apply_single(kUniformDequantizeOp, {codes}, attributes)})};
}

TensorSpecs infer_quantized_gather(const TensorSpecs& operands, const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  return kGatherOp.infer({{call["codes"].shape}, call["ids"]}, {});
}

Tensors decompose_quantized_gather(const Tensors& operands, const Attributes& attributes) {
  TypedCall call(operands, attributes);
  const Tensor ids = reshape(call["ids"], {-1});
  for (const std::string_view role : {"codes", "scales", "zero_points", "offsets"}) {
    if (call.has(role)) {
      call.replace(
          role,
          call[role].spec().is_packed()
              ? apply_single(kTakeCodesOp,
                             {call[role], clamp(ids, 0, static_cast<int>(call[role].size(0) - 1))})
              : apply_single(kTakeOp, {call[role], ids}));
    }
  }
  return {
      reshape(dequantized(call), infer_quantized_gather(specs_of(operands), attributes)[0].shape)};
}

bool reads_codes(const TensorSpecs& /*operands*/, const Attributes& attributes, size_t operand) {
  return has_role(attributes, operand, {"codes"});
}

bool holds_exactly(const Tensor& values, DType dtype) {
  return std::ranges::equal(cast(values, dtype).to_floats(), elements<float>(values));
}

bool is_one_per_row(const std::optional<Tensor>& factors) {
  return !factors ||
         std::ranges::equal(broadcast_to(slice(*factors, 1, 0, 1), factors->shape()).to_floats(),
                            elements<float>(*factors));
}

/// The codes less `shift`, as i4 or as i8.
Tensor narrowed_codes(const Tensor& codes, int shift, bool as_nibbles) {
  const std::span<const int16_t> wide = elements<int16_t>(codes);
  std::vector<uint8_t> bytes(as_nibbles ? wide.size() / 2 : wide.size());
  for (size_t i = 0; i < bytes.size(); ++i) {
    bytes[i] = static_cast<uint8_t>(as_nibbles ? ((wide[2 * i] - shift) & 15) |
                                                     ((wide[2 * i + 1] - shift) & 15) << 4
                                               : wide[i] - shift);
  }
  SharedBytes stored = SharedBytes::own(std::move(bytes));
  return Tensor(as_nibbles ? TensorData(codes.shape(), nibble_encoding(), std::move(stored))
                           : TensorData(codes.shape(), DType::kI8, std::move(stored)));
}

}  // namespace

TensorEncoding nibble_encoding() {
  return TensorEncoding::blocks("I4", 2, 4, {{1, 1}});
}

Tensor narrowest_floats(const Tensor& values) {
  return holds_exactly(values, DType::kF16) ? cast(values, DType::kF16) : values;
}

std::optional<TypedCall> as_typed_tensors(const TensorData& weight) {
  const RecorderScope eager(nullptr);
  std::optional<Factors> factors = factors_of(weight);
  if (!factors) {
    return std::nullopt;
  }
  const auto [low, high] = std::ranges::minmax(elements<int16_t>(factors->codes));
  const auto fits = [low, high](int half) {
    return (low >= -half && high < half) || (low >= 0 && high < 2 * half);
  };
  const bool as_nibbles =
      infer_tensor_encoding(weight).bits() <= 4 && fits(8) && weight.shape().back() % 2 == 0;
  const int half = as_nibbles ? 8 : 128;
  if (!fits(half)) {
    return std::nullopt;
  }
  const int shift = high < half ? 0 : half;
  const bool is_per_row = is_one_per_row(factors->scales) && is_one_per_row(factors->zero_points) &&
                          is_one_per_row(factors->offsets);
  const auto shortened = [is_per_row](const Tensor& all) {
    return is_per_row ? slice(all, 1, 0, 1) : all;
  };
  TypedCall call;
  call.add("codes", narrowed_codes(factors->codes, shift, as_nibbles));
  call.add("scales", narrowest_floats(shortened(factors->scales)));
  if (factors->zero_points) {
    const Tensor points = shortened(*factors->zero_points) - shift;
    call.add("zero_points", holds_exactly(points, DType::kI8) ? cast(points, DType::kI8)
                                                              : narrowest_floats(points));
  } else if (shift != 0) {
    call.attributes.emplace("zero_point", int64_t{-shift});
  }
  if (factors->offsets) {
    call.add("offsets", narrowest_floats(shortened(*factors->offsets)));
  }
  return call;
}

std::optional<Attributes> uniform_type_of(const TypedCall& weight) {
  const std::optional<Tensor> points = weight.find("zero_points");
  if (weight["scales"].size(1) != 1 || weight.has("offsets") ||
      (points && points->dtype() != DType::kI8)) {
    return std::nullopt;
  }
  std::vector<int64_t> bits;
  for (const float scale : weight["scales"].to_floats()) {
    if (!std::isnormal(scale) || scale < 0) {
      return std::nullopt;
    }
    bits.push_back(std::bit_cast<int32_t>(scale));
  }
  Attributes attributes = {{"scale_bits", bits}};
  if (points) {
    const std::vector<int32_t> numbers = points->to_ints();
    attributes.emplace("zero_points", Shape(numbers.begin(), numbers.end()));
  } else if (weight.attributes.contains("zero_point")) {
    attributes.emplace("zero_points", Shape(bits.size(), weight.attributes.integer("zero_point")));
  }
  return attributes;
}

const Op kDequantizeOp = {
    .name = "dequantize",
    .infer = [](const TensorSpecs&, const Attributes& attributes) -> TensorSpecs {
      return {{attributes.list("shape")}};
    },
    .decompose = [](const Tensors& operands, const Attributes& attributes) -> Tensors {
      return {reshape(dequantized({operands, attributes}), attributes.list("shape"))};
    },
    .reads_packed = reads_codes,
};

const Op kQuantizedMatmulOp = {
    .name = "quantized_matmul",
    .infer =
        [](const TensorSpecs& operands, const Attributes& attributes) {
          const NamedOperands<TensorSpec> call(operands, attributes);
          return kDotOp.infer({call["x"], {call["codes"].shape}}, {{"transposed", 1}});
        },
    .decompose = decompose_quantized_matmul,
    .reads_packed = reads_codes,
};

const Op kQuantizedGatherOp = {.name = "quantized_gather",
                               .infer = infer_quantized_gather,
                               .decompose = decompose_quantized_gather,
                               .reads_packed = reads_codes};

const Op kQuantizedConvolutionOp = {
    .name = "quantized_convolution",
    .infer =
        [](const TensorSpecs& operands, const Attributes& attributes) {
          const NamedOperands<TensorSpec> call(operands, attributes);
          return kFilterProductOp.infer({call["x"], call["codes"]}, attributes);
        },
    .decompose =
        [](const Tensors& operands, const Attributes& attributes) {
          const TypedCall call(operands, attributes);
          const Tensor weight = filters_as_weight(dequantized(call), call["x"], attributes);
          return apply_op(kConvolutionOp, {call["x"], weight}, attributes);
        },
    .reads_packed = reads_codes,
};

const Op kUniformDequantizeOp = {
    .name = "uniform_dequantize",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      return {{operands[0].shape, DType::kF32}};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes& attributes, const TensorSpecs&) {
          const auto numbers = [&attributes](std::string_view name) {
            const std::vector<int64_t>& list = attributes.list(name);
            return Tensor({std::ssize(list)}, std::vector<int32_t>(list.begin(), list.end()));
          };
          Tensor codes = cast(operands[0], DType::kI32);
          codes = attributes.contains("zero_points") ? codes - numbers("zero_points") : codes;
          return Tensors{cast(codes, DType::kF32) * bitcast(numbers("scale_bits"), DType::kF32)};
        },
};

}  // namespace packlane
