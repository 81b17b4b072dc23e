// Ops that make a tensor from nothing, or change its element type.
#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <type_traits>

#include "base/small_floats.h"
#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"

namespace packlane {
namespace {

/// Calls `action` with a value of the C++ type that stores `dtype`.
template <class Action>
Tensor with_element_type(DType dtype, const Action& action) {
  switch (dtype) {
    case DType::kBool:
      return action(uint8_t{});
    case DType::kI8:
      return action(int8_t{});
    case DType::kI16:
      return action(int16_t{});
    case DType::kI32:
      return action(int32_t{});
    case DType::kI64:
      return action(int64_t{});
    case DType::kF16:
      return action(Half{});
    case DType::kBF16:
      return action(BFloat{});
    case DType::kF32:
      return action(float{});
    case DType::kF64:
      break;
  }
  return action(double{});
}

template <class To, class From>
To convert_element(From value) {
  if constexpr (std::is_class_v<From>) {
    return convert_element<To>(static_cast<float>(value));
  } else if constexpr (std::is_class_v<To>) {
    return To(static_cast<float>(value));
  } else if constexpr (std::is_same_v<To, uint8_t>) {
    return value != 0 ? 1 : 0;
  } else if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    // Out of range, C++ leaves the result undefined.
    constexpr auto kLowest = static_cast<From>(std::numeric_limits<To>::min());
    if (value >= -kLowest) {
      return std::numeric_limits<To>::max();
    }
    return std::isnan(value) ? 0 : static_cast<To>(std::max(value, kLowest));
  } else {
    return static_cast<To>(value);  // NOLINT(bugprone-signed-char-misuse): i8 is a number here
  }
}

Tensors evaluate_cast(const Tensors& operands, const Attributes& /*attributes*/,
                      const TensorSpecs& results) {
  return {with_element_type(operands[0].dtype(), [&]<class From>(From) {
    return with_element_type(results[0].dtype, [&]<class To>(To) {
      const std::span<const From> values = elements<From>(operands[0]);
      std::vector<To> out(values.size());
      std::transform(values.begin(), values.end(), out.begin(),
                     [](From value) { return convert_element<To>(value); });
      return dense_tensor(results[0], std::move(out));
    });
  })};
}

const Op kBitcastOp = {
    .name = "bitcast",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      const DType dtype = dtype_attribute(attributes);
      if (size_of(dtype) != size_of(operands[0].dtype) || dtype == DType::kBool ||
          operands[0].dtype == DType::kBool) {
        fail(operands[0].dtype, " and ", dtype, " differ in width");
      }
      return {{operands[0].shape, dtype}};
    },
    .evaluate =
        [](const Tensors& operands, const Attributes&, const TensorSpecs& results) {
          return Tensors{
              Tensor(TensorData(results[0].shape, results[0].dtype, operands[0].data().bytes()))};
        },
};

const Op kFullOp = {
    .name = "full",
    .infer = [](const TensorSpecs&, const Attributes& attributes) -> TensorSpecs {
      element_count(attributes.list("shape"));
      return {{attributes.list("shape"), dtype_attribute(attributes)}};
    },
    .evaluate =
        [](const Tensors&, const Attributes& attributes, const TensorSpecs& results) {
          return Tensors{with_element_type(results[0].dtype, [&]<class T>(T) {
            return dense_tensor(results[0],
                                std::vector<T>(element_count(results[0].shape),
                                               convert_element<T>(attributes.number("value"))));
          })};
        },
};

const Op kIotaOp = {
    .name = "iota",
    .infer = [](const TensorSpecs&, const Attributes& attributes) -> TensorSpecs {
      return {{{element_count({attributes.integer("count")})}, DType::kI32}};
    },
    .evaluate =
        [](const Tensors&, const Attributes&, const TensorSpecs& results) {
          std::vector<int32_t> out(results[0].shape[0]);
          std::iota(out.begin(), out.end(), 0);
          return Tensors{dense_tensor(results[0], std::move(out))};
        },
};

}  // namespace

const Op kCastOp = {
    .name = "cast",
    .infer = [](const TensorSpecs& operands, const Attributes& attributes) -> TensorSpecs {
      return {{operands[0].shape, dtype_attribute(attributes)}};
    },
    .evaluate = evaluate_cast,
    .is_row_wise = any_operand,
};

Tensor full(const Shape& shape, double value, DType dtype) {
  return apply_single(kFullOp, {},
                      {{"shape", shape}, {"value", value}, {"dtype", as_attribute(dtype)}});
}

Tensor iota(int64_t count) {
  return apply_single(kIotaOp, {}, {{"count", count}});
}

Tensor cast(const Tensor& x, DType dtype) {
  // A weight without a packed spec may still have data in another order.
  const bool is_plain =
      !x.spec().is_packed() && (is_recording() || x.data().order() == BlockOrder::row_major());
  return is_plain && x.dtype() == dtype
             ? x
             : apply_single(kCastOp, {x}, {{"dtype", as_attribute(dtype)}});
}

Tensor bitcast(const Tensor& x, DType dtype) {
  return apply_single(kBitcastOp, {x}, {{"dtype", as_attribute(dtype)}});
}

}  // namespace packlane
