// Convolution and pooling, over [batch, channels, height, width].
#include "ops/primitive/windows.h"

#include <algorithm>
#include <limits>

#include "base/text.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

TensorSpec windowed(const TensorSpec& x, const Attributes& attributes) {
  require_dtype(x, {DType::kF32});
  if (x.rank() != 4) {
    fail("expected [batch, channels, height, width], got ", x.shape);
  }
  Shape shape = x.shape;
  for (size_t i = 0; i < 2; ++i) {
    const int64_t size = attributes.list("size")[i];
    const int64_t stride = attributes.list("stride")[i];
    const int64_t padding = attributes.list("padding")[i];
    const int64_t dilation = attributes.list("dilation")[i];
    const int64_t room = shape[2 + i] + 2 * padding - (size - 1) * dilation;
    if (std::min({size, stride, dilation, room}) < 1 || padding < 0) {
      fail("a window of size ", size, ", stride ", stride, ", padding ", padding, " and dilation ",
           dilation, " does not fit axis ", 2 + i, " of ", x.shape);
    }
    shape[2 + i] = (room - 1) / stride + 1;
  }
  return {shape, DType::kF32};
}

/// [batch, channels, taps, output places]: what each tap of the window sees at each place.
Tensor window_taps(const Tensor& x, const Attributes& attributes, const Shape& output,
                   double fill) {
  const Shape& size = attributes.list("size");
  const Shape& stride = attributes.list("stride");
  const Shape& dilation = attributes.list("dilation");
  const Shape margins = {0, 0, attributes.list("padding")[0], attributes.list("padding")[1]};
  const Tensor padded = pad(x, margins, margins, fill);
  const std::vector<int64_t> steps = strides_of(padded.shape());
  const Strided source = {
      0,
      {steps[0], steps[1], steps[2] * dilation[0], dilation[1], steps[2] * stride[0], stride[1]}};
  const Shape shape = {x.size(0), x.size(1), size[0], size[1], output[2], output[3]};
  return reshape(read_box(padded, source, {shape, DType::kF32}),
                 {x.size(0), x.size(1), size[0] * size[1], -1});
}

/// "kind" is "add" or "maximum".
const Op kPoolOp = {
    .name = "pool",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      return {windowed(operands[0], attributes)};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes& attributes, const TensorSpecs& results) {
          const bool sums = attributes.word("kind") == "add";
          const double fill = sums ? 0 : -std::numeric_limits<double>::infinity();
          const Tensor taps = window_taps(operands[0], attributes, results[0].shape, fill);
          return Tensors{
              reshape(sums ? reduce_sum(taps, {2}) : reduce_max(taps, {2}), results[0].shape)};
        },
};

Tensor pool(const std::string& kind, const Tensor& x, std::array<int64_t, 2> size,
            const Window& window) {
  Attributes attributes = window_attributes(window, size);
  attributes.emplace("kind", kind);
  // IREE folds the sums over a constant of equal values to that value.
  if (const std::optional<Tensor> constant = constant_value(x)) {
    const RecorderScope eager(nullptr);
    return apply_single(kPoolOp, {*constant}, attributes);
  }
  return apply_single(kPoolOp, {x}, attributes);
}

}  // namespace

Attributes window_attributes(const Window& window, std::array<int64_t, 2> size) {
  const auto list = [](std::array<int64_t, 2> pair) { return Shape(pair.begin(), pair.end()); };
  return {{"size", list(size)},
          {"stride", list(window.stride)},
          {"padding", list(window.padding)},
          {"dilation", list(window.dilation)}};
}

const Op kConvolutionOp = {
    .name = "convolution",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      TensorSpec result = windowed(operands[0], attributes);
      const Shape& weight = operands[1].shape;
      const int64_t groups = attributes.integer("groups");
      if (groups < 1 || weight[0] % groups != 0 || weight[1] * groups != result.shape[1]) {
        fail("a weight ", weight, " in ", groups, " groups does not fit ", operands[0].shape);
      }
      result.shape[1] = weight[0];
      return {result};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes& attributes, const TensorSpecs& results) {
          const int64_t groups = attributes.integer("groups");
          const Shape& output = results[0].shape;
          const Tensor taps = window_taps(operands[0], attributes, output, 0);
          const Tensor products = matmul(reshape(operands[1], {groups, output[1] / groups, -1}),
                                         reshape(taps, {output[0], groups, -1, taps.size(3)}));
          return Tensors{reshape(products, output)};
        },
};

Tensor conv2d(const Tensor& x, const Tensor& weight, const Window& window, int64_t groups) {
  if (weight.rank() != 4) {
    fail("convolution: expected a weight [out, channels, height, width], got ", weight.shape());
  }
  Attributes attributes = window_attributes(window, {weight.size(2), weight.size(3)});
  attributes.emplace("groups", groups);
  return apply_single(kConvolutionOp, {x, cast(weight, DType::kF32)}, attributes);
}

Tensor max_pool2d(const Tensor& x, std::array<int64_t, 2> size, const Window& window) {
  return pool("maximum", x, size, window);
}

Tensor average_pool2d(const Tensor& x, std::array<int64_t, 2> size, const Window& window) {
  return pool("add", x, size, window) / static_cast<double>(size[0] * size[1]);
}

}  // namespace packlane
