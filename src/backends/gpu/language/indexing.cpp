#include "backends/gpu/language/indexing.h"

#include <algorithm>
#include <map>

namespace packlane::gpu {
namespace {

Scalars coordinates_of(Scalar index, const Shape& shape) {
  const std::vector<int64_t> strides = strides_of(shape);
  Scalars coordinates;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    coordinates.push_back(index / strides[axis] % shape[axis]);
  }
  return coordinates;
}

/// The coordinates may have more axes in front, and are clamped to the array.
Scalar element_at(const Array& array, const Scalars& coordinates) {
  const Shape& shape = array.spec.shape;
  auto coordinate = coordinates.end() - std::ssize(shape);
  Scalar index = 0;
  for (const int64_t size : shape) {
    index = index * size + clamp(*coordinate++, 0, size - 1);
  }
  return array.at(index);
}

Scalar broadcast_element(const Array& array, const Shape& shape, Scalar index) {
  return element_count(array.spec.shape) == element_count(shape)
             ? array.at(index)
             : element_at(array, coordinates_of(index, shape));
}

Scalar is_below(Scalar coordinate, int64_t size) {
  return less_equal(0, coordinate) & less(coordinate, size);
}

Scalar elementwise_element(const Call& call, Scalar index) {
  std::vector<Element> operands;
  for (const Array& operand : call.operands) {
    operands.push_back({broadcast_element(operand, call.result.shape, index), operand.spec.dtype});
  }
  return apply_elementwise(call.op, operands, call.attributes).value;
}

Scalar full_element(const Call& call, Scalar /*index*/) {
  const double value = call.attributes.number("value");
  const Element exact = is_float(call.result.dtype)
                            ? Element{value, DType::kF32}
                            : Element{static_cast<int64_t>(value), DType::kI32};
  return apply_elementwise("cast", {exact}, call.attributes).value;
}

Scalar slice_element(const Call& call, Scalar index) {
  const int64_t axis = call.attributes.integer("axis");
  const int64_t last = call.operands[0].spec.shape[axis] - call.result.shape[axis];
  Scalars place = coordinates_of(index, call.result.shape);
  place[axis] = place[axis] + (call.operands.size() > 1 ? clamp(call.operands[1].at(0), 0, last)
                                                        : call.attributes.integer("start"));
  return element_at(call.operands[0], place);
}

Scalar update_element(const Call& call, Scalar index) {
  const int64_t axis = call.attributes.integer("axis");
  const int64_t size = call.attributes.integer("size");
  Scalars place = coordinates_of(index, call.result.shape);
  place[axis] = place[axis] - clamp(call.operands[1].at(0), 0, call.result.shape[axis] - size);
  const Scalar fresh = element_at(call.operands[2], place);
  return select(is_below(place[axis], size), fresh, call.operands[0].at(index));
}

Scalar transpose_element(const Call& call, Scalar index) {
  const Scalars own = coordinates_of(index, call.result.shape);
  Scalars place = own;
  for (size_t axis = 0; axis < own.size(); ++axis) {
    place[call.attributes.list("permutation")[axis]] = own[axis];
  }
  return element_at(call.operands[0], place);
}

Scalar concat_element(const Call& call, Scalar index) {
  const int64_t axis = call.attributes.integer("axis");
  Scalars place = coordinates_of(index, call.result.shape);
  Scalar value = element_at(call.operands[0], place);
  for (size_t part = 1; part < call.operands.size(); ++part) {
    place[axis] = place[axis] - call.operands[part - 1].spec.shape[axis];
    value = select(less(place[axis], 0), value, element_at(call.operands[part], place));
  }
  return value;
}

/// The element, or `padding` if the place is outside the array.
Scalar padded_element(const Array& array, const Scalars& place, Scalar padding) {
  Scalar is_inside = Scalar::constant(Type::kBool, 1);
  for (size_t axis = 0; axis < place.size(); ++axis) {
    is_inside = is_inside & is_below(place[axis], array.spec.shape[axis]);
  }
  return select(is_inside, element_at(array, place), padding);
}

Scalar pad_element(const Call& call, Scalar index) {
  Scalars place = coordinates_of(index, call.result.shape);
  for (size_t axis = 0; axis < place.size(); ++axis) {
    place[axis] = place[axis] - call.attributes.list("before")[axis];
  }
  return padded_element(call.operands[0], place, call.operands[1].at(0));
}

Scalar take_element(const Call& call, Scalar index) {
  const Shape& table = call.operands[0].spec.shape;
  const int64_t width = element_count(table) / table[0];
  const Scalar row = clamp(call.operands[1].at(index / width), 0, table[0] - 1);
  return call.operands[0].at(row * width + index % width);
}

Reduction reduce_terms(const Call& call) {
  const Array x = call.operands[0];
  const Shape axes = call.attributes.list("axes");
  Shape sizes;
  for (const int64_t axis : axes) {
    sizes.push_back(x.spec.shape[axis]);
  }
  return {call.attributes.word("kind"), element_count(sizes),
          [=, kept = call.result.shape](Scalar index, Scalar term) {
            Scalars place = coordinates_of(index, kept);
            const Scalars reduced = coordinates_of(term, sizes);
            for (size_t i = 0; i < axes.size(); ++i) {
              place.insert(place.begin() + axes[i], reduced[i]);
            }
            return element_at(x, place);
          }};
}

Reduction dot_terms(const Call& call) {
  const int64_t length = call.operands[0].spec.shape.back();
  return {"add", length, [=](Scalar index, Scalar term) {
            const Shape& shape = call.result.shape;
            const int64_t columns = shape.back();
            const Scalar matrix =
                call.operands[1].spec.rank() > 2 ? index / (columns * shape.end()[-2]) : 0;
            const Scalar place = call.attributes.flag("transposed")
                                     ? index % columns * length + term
                                     : term * columns + index % columns;
            const Scalar left = call.operands[0].at(index / columns * length + term);
            return left * call.operands[1].at(matrix * (length * columns) + place);
          }};
}

/// The place in an image [batch, channels, height, width] under the last two axes of a `tap`.
Scalars under_window(const Call& call, Scalars place, const Scalars& tap) {
  for (size_t axis = 0; axis < 2; ++axis) {
    place[2 + axis] = place[2 + axis] * call.attributes.list("stride")[axis] +
                      tap[tap.size() - 2 + axis] * call.attributes.list("dilation")[axis] -
                      call.attributes.list("padding")[axis];
  }
  return place;
}

Reduction convolution_terms(const Call& call) {
  const Shape& filters = call.operands[1].spec.shape;
  const Shape filter(filters.begin() + 1, filters.end());
  const int64_t group_filters = filters[0] / call.attributes.integer("groups");
  return {"add", element_count(filter), [=](Scalar index, Scalar term) {
            const Scalars own = coordinates_of(index, call.result.shape);
            const Scalars tap = coordinates_of(term, filter);
            Scalars place = under_window(call, own, tap);
            place[1] = own[1] / group_filters * filter[0] + tap[0];
            const Scalar pixel = padded_element(call.operands[0], place, 0.0);
            return pixel * call.operands[1].at(own[1] * element_count(filter) + term);
          }};
}

Reduction pool_terms(const Call& call) {
  const std::string kind = call.attributes.word("kind");
  const Shape size = call.attributes.list("size");
  return {kind, element_count(size), [=](Scalar index, Scalar term) {
            const Scalars own = coordinates_of(index, call.result.shape);
            const Scalars place = under_window(call, own, coordinates_of(term, size));
            return padded_element(call.operands[0], place, neutral_value(kind, DType::kF32));
          }};
}

}  // namespace

ElementRule element_rule(std::string_view op) {
  const ElementRule same = [](const Call& call, Scalar index) {
    return broadcast_element(call.operands[0], call.result.shape, index);
  };
  static const std::map<std::string_view, ElementRule> kRules = {
      {"reshape", same},
      {"broadcast", same},
      {"barrier", same},
      {"iota", [](const Call&, Scalar index) { return index; }},
      {"full", full_element},
      {"slice", slice_element},
      {"dynamic_slice", slice_element},
      {"dynamic_update", update_element},
      {"transpose", transpose_element},
      {"concat", concat_element},
      {"pad", pad_element},
      {"take", take_element}};
  if (is_elementwise(op)) {
    return elementwise_element;
  }
  return kRules.contains(op) ? kRules.at(op) : nullptr;
}

std::optional<Reduction> as_reduction(const Call& call) {
  static const std::map<std::string_view, Reduction (*)(const Call&)> kReductions = {
      {"reduce", reduce_terms},
      {"dot", dot_terms},
      {"convolution", convolution_terms},
      {"pool", pool_terms}};
  return kReductions.contains(call.op) ? std::optional(kReductions.at(call.op)(call))
                                       : std::nullopt;
}

Scalar neutral_value(std::string_view kind, DType dtype) {
  if (kind == "add") {
    return Scalar::constant(type_for(dtype), 0);
  }
  if (is_float(dtype)) {
    return (kind == "minimum" ? 1 : -1) * std::numeric_limits<double>::infinity();
  }
  return kind == "minimum" ? Interval{}.high : Interval{}.low;
}

}  // namespace packlane::gpu
