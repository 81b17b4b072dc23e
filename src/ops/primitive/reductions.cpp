#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

/// `kind` is the StableHLO op that combines two values.
template <class T>
T reduce_run(std::span<const T> run, std::string_view kind) {
  if (kind == "add") {
    using Total = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
    return static_cast<T>(std::accumulate(run.begin(), run.end(), Total{}));
  }
  if (const auto nan = std::ranges::find_if(run, [](T value) { return std::isnan(value); });
      nan != run.end()) {
    return *nan;
  }
  return kind == "maximum" ? std::ranges::max(run) : std::ranges::min(run);
}

template <class T>
Tensor reduce_runs(const Tensor& x, std::string_view kind, const TensorSpec& result) {
  const std::span<const T> values = elements<T>(x);
  std::vector<T> out(element_count(result.shape));
  const size_t run = values.size() / out.size();
  for (size_t i = 0; i < out.size(); ++i) {
    out[i] = reduce_run(values.subspan(i * run, run), kind);
  }
  return dense_tensor(result, std::move(out));
}

std::vector<int64_t> other_axes(int64_t rank, const std::vector<int64_t>& axes) {
  std::vector<int64_t> others;
  for (int64_t axis = 0; axis < rank; ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) {
      others.push_back(axis);
    }
  }
  return others;
}

Tensors evaluate_reduce(const Tensors& operands, const Attributes& attributes,
                        const TensorSpecs& results) {
  const std::vector<int64_t>& axes = attributes.list("axes");
  std::vector<int64_t> permutation = other_axes(operands[0].rank(), axes);
  permutation.insert(permutation.end(), axes.begin(), axes.end());
  const Tensor x =
      std::ranges::is_sorted(permutation) ? operands[0] : transpose(operands[0], permutation);
  const std::string& kind = attributes.word("kind");
  return {x.dtype() == DType::kF32 ? reduce_runs<float>(x, kind, results[0])
                                   : reduce_runs<int32_t>(x, kind, results[0])};
}

const Op kReduceOp = {
    .name = "reduce",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      require_dtype(operands[0], {DType::kF32, DType::kI32});
      const std::vector<int64_t>& axes = attributes.list("axes");
      Shape shape;
      for (const int64_t axis : other_axes(operands[0].rank(), axes)) {
        shape.push_back(operands[0].shape[axis]);
      }
      if (axes.empty() || shape.size() + axes.size() != operands[0].shape.size()) {
        fail(axes, " are not distinct axes of ", operands[0].shape);
      }
      return {{shape, operands[0].dtype}};
    },
    .evaluate = evaluate_reduce,
    .is_row_wise = [](const TensorSpecs&, const Attributes& attributes,
                      size_t) { return attributes.list("axes")[0] != 0; },
};

Tensor reduce_with(const std::string& kind, const Tensor& x, std::vector<int64_t> axes,
                   bool keep_axes) {
  Shape kept = x.shape();
  for (int64_t& axis : axes) {
    axis = within("reduce", [&] { return checked_axis(axis, x.rank()); });
    kept[axis] = 1;
  }
  std::ranges::sort(axes);
  const Tensor result = apply_single(kReduceOp, {x}, {{"kind", kind}, {"axes", axes}});
  return keep_axes ? reshape(result, kept) : result;
}

}  // namespace

Tensor reduce_sum(const Tensor& x, const std::vector<int64_t>& axes, bool keep_axes) {
  return reduce_with("add", x, axes, keep_axes);
}

Tensor reduce_mean(const Tensor& x, const std::vector<int64_t>& axes, bool keep_axes) {
  const Tensor sum = reduce_sum(x, axes, keep_axes);
  const int64_t count = element_count(x.shape()) / element_count(sum.shape());
  return sum / static_cast<double>(count);
}

Tensor reduce_max(const Tensor& x, const std::vector<int64_t>& axes, bool keep_axes) {
  return reduce_with("maximum", x, axes, keep_axes);
}

Tensor reduce_min(const Tensor& x, const std::vector<int64_t>& axes, bool keep_axes) {
  return reduce_with("minimum", x, axes, keep_axes);
}

Tensor argmax(const Tensor& x, int64_t axis) {
  const int64_t size = x.size(axis);
  Shape along(x.rank(), 1);
  along[checked_axis(axis, x.rank())] = size;
  const Tensor is_largest = equal(x, reduce_max(x, {axis}, true));
  return reduce_min(select(is_largest, reshape(iota(size), along), static_cast<int>(size - 1)),
                    {axis});
}

}  // namespace packlane
