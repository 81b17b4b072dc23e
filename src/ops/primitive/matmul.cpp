// Matrix products. `dot` is the plain one, and `matmul` adds weights that stay as they are stored.
#include <algorithm>
#include <array>

#include "base/text.h"
#include "ops/packed/packed_product.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

float dot_product(const float* a, const float* b, int64_t size) {
  // Independent sums, which the compiler can keep in vectors.
  constexpr int64_t kWidth = 16;
  std::array<float, kWidth> sums = {};
  int64_t i = 0;
  for (; i + kWidth <= size; i += kWidth) {
    for (int64_t lane = 0; lane < kWidth; ++lane) {
      sums[lane] += a[i + lane] * b[i + lane];
    }
  }
  float total = 0;
  for (; i < size; ++i) {
    total += a[i] * b[i];
  }
  for (const float sum : sums) {
    total += sum;
  }
  return total;
}

/// out[i * stride + j] = row i of a, times row j of b.
void multiply_rows(std::span<const float> a, std::span<const float> b, int64_t size, float* out,
                   int64_t stride) {
  for (int64_t i = 0; i < std::ssize(a) / size; ++i) {
    for (int64_t j = 0; j < std::ssize(b) / size; ++j) {
      out[i * stride + j] = dot_product(&a[i * size], &b[j * size], size);
    }
  }
}

/// [..., m, k] with either a matrix, or a tensor of the same leading axes.
TensorSpecs infer_matmul(const TensorSpecs& operands, const Attributes& attributes) {
  const Shape& a = operands[0].shape;
  const Shape& b = operands[1].shape;
  require_dtype(operands[0], {DType::kF32});
  require_dtype(operands[1], {DType::kF32, DType::kF16, DType::kBF16});
  const bool transposed = attributes.flag("transposed");
  if (a.empty() || b.size() < 2 || a.back() != b[b.size() - (transposed ? 1 : 2)] ||
      (b.size() > 2 && (a.size() != b.size() || !std::equal(b.begin(), b.end() - 2, a.begin())))) {
    fail("cannot multiply ", a, " by ", transposed ? "the transpose of " : "", b);
  }
  Shape shape = a;
  shape.back() = b[b.size() - (transposed ? 2 : 1)];
  return {{shape, DType::kF32}};
}

Tensors evaluate_matmul(const Tensors& operands, const Attributes& attributes,
                        const TensorSpecs& results) {
  const Tensor& a = operands[0];
  const Tensor b = attributes.flag("transposed") ? operands[1] : transpose(operands[1]);
  if (b.rank() == 2) {
    return {matmul_auto_dispatch(a, b.data())};
  }
  const Tensor right = cast(b, DType::kF32);
  const int64_t m = a.size(-2);
  const int64_t n = b.size(-2);
  const int64_t k = a.size(-1);
  std::vector<float> out(element_count(results[0].shape));
  for (int64_t batch = 0; batch < std::ssize(out) / (m * n); ++batch) {
    multiply_rows(elements<float>(a).subspan(batch * m * k, m * k),
                  elements<float>(right).subspan(batch * n * k, n * k), k, &out[batch * m * n], n);
  }
  return {dense_tensor(results[0], std::move(out))};
}

Tensors decompose_matmul(const Tensors& operands, const Attributes& attributes) {
  const Tensor& b = operands[1];
  if (has_packed_product(b.spec())) {
    return {packed_product(operands[0], b)};
  }
  const Tensor values = b.spec().is_packed() ? kDecodeOp.decompose({b}, {})[0] : b;
  return {apply_single(kDotOp, {operands[0], cast(values, DType::kF32)}, attributes)};
}

/// Rows of a weight as f32.
Tensor decoded_rows(const TensorData& weight, int64_t first, int64_t count) {
  const StoredBlocks stored = stored_blocks(weight);
  const Shape shape = {count, weight.shape()[1]};
  std::vector<std::byte> bytes(stored_byte_count(shape, stored.encoding));
  copy_rows(stored, first, count, bytes.data());
  const auto trailer = stored.bytes.last(stored.encoding.trailer_bytes());
  std::ranges::copy_backward(trailer, bytes.end());
  const TensorData rows(shape, stored.encoding, SharedBytes::own(std::move(bytes)),
                        BlockOrder::row_major(), weight.dtype());
  return cast(decode(Tensor(rows)), DType::kF32);
}

}  // namespace

const Op kDotOp = {.name = "dot", .infer = infer_matmul, .evaluate = evaluate_matmul};

const Op kMatmulOp = {
    .name = "matmul",
    .infer = infer_matmul,
    .decompose = decompose_matmul,
    .evaluate = evaluate_matmul,
    .reads_packed =
        [](const TensorSpecs& operands, const Attributes& attributes, size_t operand) {
          return operand == 1 && operands[1].rank() == 2 && attributes.flag("transposed");
        },
    .is_row_wise = rows_of_first,
    .is_product = true,
    .scratch_bytes = portable_product_bytes,
};

Tensor matmul(const Tensor& a, const Tensor& b) {
  if (a.spec().is_packed() && !b.spec().is_packed() && a.rank() == 2 && b.rank() <= 2) {
    return b.rank() == 2 ? transpose(matmul(transpose(b), transpose(a))) : matmul(b, transpose(a));
  }
  if (!is_recording() && TensorAccess::is_transposed(b)) {
    return apply_single(kMatmulOp, {a, TensorAccess::flipped(b)}, {{"transposed", 1}});
  }
  if (b.rank() == 1) {
    return squeeze(matmul(a, unsqueeze(b, 1)), -1);
  }
  const Tensor left = is_float(a.dtype()) ? cast(a, DType::kF32) : a;
  if (a.rank() < 2 || b.rank() <= 2) {
    return apply_single(kMatmulOp, {left, b});
  }
  const Shape batch = within("matmul", [&] {
    return broadcast_shapes({a.shape().begin(), a.shape().end() - 2},
                            {b.shape().begin(), b.shape().end() - 2});
  });
  const auto batched = [&batch](const Tensor& x) {
    Shape shape = batch;
    shape.insert(shape.end(), x.shape().end() - 2, x.shape().end());
    return broadcast_to(x, shape);
  };
  return apply_single(kMatmulOp, {batched(left), batched(b)});
}

Tensor matmul_auto_dispatch(const Tensor& x, const TensorData& weight) {
  const RecorderScope eager(nullptr);
  return within("matmul_auto_dispatch", [&] {
    const TensorSpec result = infer_matmul({x.spec(), spec_of(weight)}, {{"transposed", 1}})[0];
    if (weight.shape().size() != 2) {
      fail("the weight ", weight.shape(), " is not a matrix");
    }
    const Tensor input = cast(x, DType::kF32);
    const int64_t rows = weight.shape()[0];
    const int64_t columns = weight.shape()[1];
    std::vector<float> out(element_count(result.shape));
    if (!infer_tensor_encoding(weight).divides_rows(weight.shape())) {
      const Tensor whole = decode(Tensor(weight));
      multiply_rows(elements<float>(input), elements<float>(whole), columns, out.data(), rows);
      return dense_tensor(result, std::move(out));
    }
    constexpr int64_t kStripElements = 1 << 16;
    const int64_t step = std::max<int64_t>(1, kStripElements / columns);
    for (int64_t first = 0; first < rows; first += step) {
      const Tensor strip = decoded_rows(weight, first, std::min(step, rows - first));
      multiply_rows(elements<float>(input), elements<float>(strip), columns, &out[first], rows);
    }
    return dense_tensor(result, std::move(out));
  });
}

}  // namespace packlane
