#include "tensor/arrays.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "base/text.h"

namespace packlane {
namespace {

template <size_t kSize>
void copy_run(const std::byte* from, int64_t from_step, std::byte* to, int64_t to_step,
              int64_t count) {
  if (from_step == 1 && to_step == 1) {
    std::memcpy(to, from, count * kSize);
    return;
  }
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(to + i * to_step * kSize, from + i * from_step * kSize, kSize);
  }
}

}  // namespace

TensorSpecs specs_of(const Tensors& tensors) {
  TensorSpecs specs;
  specs.reserve(tensors.size());
  for (const Tensor& tensor : tensors) {
    specs.push_back(tensor.spec());
  }
  return specs;
}

bool any_operand(const TensorSpecs& /*operands*/, const Attributes& /*attributes*/,
                 size_t /*operand*/) {
  return true;
}

bool rows_of_first(const TensorSpecs& operands, const Attributes& /*attributes*/, size_t operand) {
  return operand == 0 && operands[0].rank() > 1;
}

bool rows_of_widest(const TensorSpecs& operands, const Attributes& /*attributes*/, size_t operand) {
  return operands[operand].rank() == std::ranges::max(operands, {}, &TensorSpec::rank).rank();
}

int64_t checked_axis(int64_t axis, int64_t rank) {
  if (axis < -rank || axis >= rank) {
    fail("axis ", axis, " is out of range for rank ", rank);
  }
  return axis < 0 ? axis + rank : axis;
}

void require_dtype(const TensorSpec& spec, std::initializer_list<DType> allowed) {
  if (std::ranges::find(allowed, spec.dtype) == allowed.end()) {
    fail("expected ", join(allowed, " or "), ", got ", to_string(spec));
  }
}

Shape broadcast_shapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  const Shape& shorter = a.size() >= b.size() ? b : a;
  for (size_t i = 0; i < shorter.size(); ++i) {
    int64_t& size = result[result.size() - shorter.size() + i];
    if (size != shorter[i] && size != 1 && shorter[i] != 1) {
      fail("shapes ", a, " and ", b, " do not broadcast");
    }
    size = std::max(size, shorter[i]);
  }
  return result;
}

DType dtype_attribute(const Attributes& attributes) {
  const std::string& name = attributes.word("dtype");
  for (int code = 0; code <= static_cast<int>(DType::kF64); ++code) {
    if (name_of(static_cast<DType>(code)) == name) {
      return static_cast<DType>(code);
    }
  }
  fail("unknown element type ", in_quotes(name));
}

Attribute as_attribute(DType dtype) {
  return std::string(name_of(dtype));
}

void copy_box(const Shape& shape, int64_t element_size, const std::byte* from,
              const Strided& source, std::byte* to, const Strided& target) {
  // Axes of one element would only make the innermost run short.
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (shape[axis] > 1) {
      axes.push_back(axis);
    }
  }
  int64_t from_at = source.offset;
  int64_t to_at = target.offset;
  if (axes.empty()) {
    std::memcpy(to + to_at * element_size, from + from_at * element_size, element_size);
    return;
  }
  const size_t inner = axes.back();
  axes.pop_back();
  constexpr std::array kCopiers = {copy_run<1>, copy_run<2>, copy_run<4>, copy_run<8>};
  const auto copy = kCopiers.at(std::countr_zero(static_cast<uint64_t>(element_size)));
  std::vector<int64_t> index(shape.size());
  for (int64_t runs = element_count(shape) / shape[inner]; runs > 0; --runs) {
    copy(from + from_at * element_size, source.strides[inner], to + to_at * element_size,
         target.strides[inner], shape[inner]);
    for (size_t i = axes.size(); i-- > 0;) {
      const size_t axis = axes[i];
      const bool wraps = ++index[axis] == shape[axis];
      const int64_t move = wraps ? 1 - shape[axis] : 1;
      from_at += move * source.strides[axis];
      to_at += move * target.strides[axis];
      if (!wraps) {
        break;
      }
      index[axis] = 0;
    }
  }
}

Tensor read_box(const Tensor& x, const Strided& source, const TensorSpec& result) {
  const int64_t size = size_of(result.dtype);
  std::vector<std::byte> out(element_count(result.shape) * size);
  copy_box(result.shape, size, elements<std::byte>(x).data(), source, out.data(),
           {0, strides_of(result.shape)});
  return dense_tensor(result, std::move(out));
}

}  // namespace packlane
