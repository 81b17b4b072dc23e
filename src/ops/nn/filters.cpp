#include "ops/nn/filters.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "ops/nn/head_linear.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

TensorSpec plain_filter_spec(const Shape& x, const Shape& matrix, const Attributes& attributes) {
  const Shape& size = attributes.list("size");
  const int64_t channels = x.size() == 4 ? x[1] / attributes.integer("groups") : 1;
  return {{element_count(matrix) / matrix.back(), channels, size[0], size[1]}};
}

TensorSpecs infer_filter_product(const TensorSpecs& operands, const Attributes& attributes) {
  const Shape& matrix = operands[1].shape;
  const TensorSpec weight = plain_filter_spec(operands[0].shape, matrix, attributes);
  if (element_count(weight.shape) / weight.shape[0] > matrix.back()) {
    fail("a matrix ", matrix, " is too narrow for the filters ", weight.shape);
  }
  return kConvolutionOp.infer({operands[0], weight}, attributes);
}

/// [places of the output, places of the window, channels]
Tensor patches_of(const Tensor& x, const Shape& output, const Attributes& attributes) {
  const Shape& size = attributes.list("size");
  const Shape& stride = attributes.list("stride");
  const Shape& dilation = attributes.list("dilation");
  const Shape margins = {0, attributes.list("padding")[0], attributes.list("padding")[1], 0};
  const Tensor image = pad(transpose(x, {0, 2, 3, 1}), margins, margins);
  const Shape patches = {-1, size[0] * size[1], x.size(1)};
  if (size == Shape{1, 1} && stride == Shape{1, 1}) {
    return reshape(image, patches);
  }
  const int64_t width = image.size(2);
  Tensor pixels = full({}, 0, DType::kI32);
  for (const auto& [count, step] : {std::pair(output[0], image.size(1) * width),
                                    {output[2], stride[0] * width},
                                    {output[3], stride[1]},
                                    {size[0], dilation[0] * width},
                                    {size[1], dilation[1]}}) {
    pixels = unsqueeze(pixels, -1) + iota(count) * static_cast<int>(step);
  }
  return reshape(gather(reshape(image, {-1, x.size(1)}), reshape(pixels, {-1})), patches);
}

Tensors decompose_filter_product(const Tensors& operands, const Attributes& attributes) {
  const Tensor& matrix = operands[1];
  const Shape output = infer_filter_product(specs_of(operands), attributes)[0].shape;
  const int64_t groups = attributes.integer("groups");
  Tensor rows = patches_of(operands[0], output, attributes);
  const int64_t count = rows.size(0);
  if (attributes.flag("channels_first")) {
    rows = transpose(rows);
  } else if (groups > 1) {
    rows = transpose(reshape(rows, {count, rows.size(1), groups, -1}), {0, 2, 1, 3});
  }
  rows = reshape(rows, {count * groups, -1});
  rows = reshape(pad(rows, {0, 0}, {0, matrix.size(-1) - rows.size(1)}), {count, -1});
  const Tensor products = groups > 1 ? head_linear(rows, matrix) : linear(rows, matrix);
  return {transpose(reshape(products, {output[0], output[2], output[3], -1}), {0, 3, 1, 2})};
}

/// A window over a height of 1.
Window along_width(const Window& window) {
  return {{1, window.stride[1]}, {0, window.padding[1]}, {1, window.dilation[1]}};
}

void require_sequences(const Shape& x, const Shape& weight) {
  if (x.size() != 3 || weight.size() != 3) {
    fail("conv1d: expected [batch, channels, length] and [out, channels, size], got ", x, " and ",
         weight);
  }
}

}  // namespace

const Op kFilterProductOp = {
    .name = "filter_product",
    .infer = infer_filter_product,
    .decompose = decompose_filter_product,
    .reads_packed = [](const TensorSpecs&, const Attributes&,
                       size_t operand) { return operand == 1; },
};

Tensor filters_as_weight(const Tensor& matrix, const Tensor& x, const Attributes& attributes) {
  const Shape shape = plain_filter_spec(x.shape(), matrix.shape(), attributes).shape;
  const Tensor rows = slice(reshape(matrix, {shape[0], -1}), 1, 0, element_count(shape) / shape[0]);
  return attributes.flag("channels_first")
             ? reshape(rows, shape)
             : transpose(reshape(rows, {shape[0], shape[2], shape[3], shape[1]}), {0, 3, 1, 2});
}

Filters quantize_filters(const Tensor& weight, const Format& format, int64_t groups) {
  const std::optional<Tensor> values = constant_value(weight);
  if (!values || (weight.rank() != 3 && weight.rank() != 4) || groups < 1 ||
      weight.size(0) % groups != 0) {
    fail("quantize_filters: expected a weight of 3 or 4 axes whose filters divide into ", groups,
         " groups, and that depends on no input; got ", weight.shape());
  }
  const RecorderScope eager(nullptr);
  const int64_t out = weight.size(0);
  const Tensor rows = reshape(transpose(reshape(*values, {out, weight.size(1), -1})), {out, -1});
  const int64_t columns = format.encoding.is_dense() ? rows.size(1) : round_up(rows.size(1), 32);
  const Tensor filled = reshape(pad(rows, {0, 0}, {0, columns - rows.size(1)}),
                                groups > 1 ? Shape{groups, -1, columns} : Shape{out, columns});
  return {quantize(filled, format_for_rows(format, columns)), weight.shape()};
}

Tensor conv2d(const Tensor& x, const Filters& filters, const Window& window) {
  const Shape& shape = filters.shape;
  const int64_t groups = filters.matrix.rank() == 3 ? filters.matrix.size(0) : 1;
  if (shape.size() != 4 || x.rank() != 4 || x.size(1) != shape[1] * groups ||
      filters.matrix.rank() != (groups > 1 ? 3 : 2)) {
    fail("convolution: filters ", shape, " in ", groups, " groups do not fit ", x.shape());
  }
  Attributes attributes = window_attributes(window, {shape[2], shape[3]});
  attributes.emplace("groups", groups);
  return apply_single(kFilterProductOp, {x, filters.matrix}, attributes);
}

Tensor conv1d(const Tensor& x, const Filters& filters, const Window& window) {
  const Shape& shape = filters.shape;
  require_sequences(x.shape(), shape);
  const Filters flat = {filters.matrix, {shape[0], shape[1], 1, shape[2]}};
  return squeeze(conv2d(unsqueeze(x, 2), flat, along_width(window)), 2);
}

Tensor conv1d(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups) {
  require_sequences(x.shape(), weight.shape());
  return squeeze(conv2d(unsqueeze(x, 2), unsqueeze(weight, 2), along_width(window), groups), 2);
}

}  // namespace packlane
