// Tensors, their ops and tracing. python/packlane/ops.py gives them their types and defaults.
#include "bindings/bindings.h"
#include "formats/zero_points.h"
#include "packlane/tensor/layers.h"
#include "packlane/trace/trace.h"
#include "tensor/arrays.h"
#include "tensor/storage.h"

namespace packlane::bindings {
namespace {

using Pair = std::array<int64_t, 2>;
using Bytes = nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>;

DType dtype_named(const std::string& name) {
  return dtype_attribute({{"dtype", name}});
}

Operand operand_of(nb::handle value) {
  double number = 0;
  return nb::try_cast(value, number) ? Operand(number) : Operand(nb::cast<Tensor>(value));
}

/// The copy keeps the tensor as it is when the array changes.
Tensor copy_of(const AnyArray& array) {
  const Tensor shared = from_numpy(array);
  const std::span<const std::byte> bytes = elements<std::byte>(shared);
  return dense_tensor(shared.spec(), std::vector(bytes.begin(), bytes.end()));
}

void bind_tensor(nb::module_& module) {
  nb::class_<Tensor>(module, "Tensor")
      .def("__init__",
           [](Tensor* self, const AnyArray& array) { new (self) Tensor(copy_of(array)); })
      .def_prop_ro("shape", &Tensor::shape)
      .def_prop_ro("dtype", [](const Tensor& self) { return name_of(self.dtype()); })
      .def_prop_ro("encoding", [](const Tensor& self) { return storage_name(self.spec()); })
      .def_prop_ro("is_packed", [](const Tensor& self) { return self.spec().is_packed(); })
      .def_prop_ro("is_traced", &Tensor::is_traced)
      .def("named", &Tensor::named)
      .def("numpy",
           [](const Tensor& self) {
             const RecorderScope eager(nullptr);
             const DType dtype = self.dtype() == DType::kBF16 ? DType::kF32 : self.dtype();
             return to_numpy(cast(Tensor(self.data()), dtype));
           })
      .def("stored_bytes", [](const Tensor& self) {
        const RecorderScope eager(nullptr);
        return to_numpy(stored_bytes(self));
      });
  nb::class_<Filters>(module, "Filters")
      .def(nb::init<Tensor, Shape>())
      .def_ro("matrix", &Filters::matrix)
      .def_ro("shape", &Filters::shape);
  const nb::class_<Tape> tape(module, "Tape");

  // Python ends a trace at the end of a `with` block, and not when the object is collected.
  struct TraceHandle {
    std::unique_ptr<Trace> trace;
  };
  nb::class_<TraceHandle>(module, "Trace")
      .def("__init__",
           [](TraceHandle* self, const std::string& name) {
             new (self) TraceHandle{std::make_unique<Trace>(name)};
           })
      .def("input",
           [](TraceHandle& self, const std::string& name, const Shape& shape,
              const std::string& dtype) {
             return self.trace->input(TensorSpec{shape, dtype_named(dtype)}.with_identity(name));
           })
      .def("state",
           [](TraceHandle& self, const std::string& name, const Shape& shape,
              const std::string& dtype) {
             return self.trace->state(name, {shape, dtype_named(dtype)});
           })
      .def("update", [](TraceHandle& self, const Tensor& state,
                        const Tensor& value) { self.trace->update(state, value); })
      .def("finish",
           [](TraceHandle& self, const Tensors& outputs) { return self.trace->finish(outputs); })
      .def("close", [](TraceHandle& self) { self.trace.reset(); });
  module.def("is_recording", is_recording);
}

void bind_element_ops(nb::module_& ops) {
  using Unary = Tensor (*)(const Tensor&);
  for (const auto& [name, op] :
       std::initializer_list<std::pair<const char*, Unary>>{{"abs", abs},
                                                            {"floor", floor},
                                                            {"round", round},
                                                            {"exp", exp},
                                                            {"log", log},
                                                            {"sqrt", sqrt},
                                                            {"rsqrt", rsqrt},
                                                            {"sin", sin},
                                                            {"cos", cos},
                                                            {"tanh", tanh},
                                                            {"erf", erf},
                                                            {"sigmoid", sigmoid},
                                                            {"relu", relu},
                                                            {"silu", silu},
                                                            {"gelu", gelu},
                                                            {"gelu_tanh", gelu_tanh}}) {
    ops.def(name, op);
  }
  using Binary = Tensor (*)(const Operand&, const Operand&);
  for (const auto& [name, op] :
       std::initializer_list<std::pair<const char*, Binary>>{{"add", operator+},
                                                             {"subtract", operator-},
                                                             {"multiply", operator*},
                                                             {"divide", operator/},
                                                             {"bitwise_and", operator&},
                                                             {"bitwise_or", operator|},
                                                             {"bitwise_xor", operator^},
                                                             {"shift_left", operator<<},
                                                             {"shift_right", operator>>},
                                                             {"maximum", maximum},
                                                             {"minimum", minimum},
                                                             {"pow", pow},
                                                             {"equal", equal},
                                                             {"not_equal", not_equal},
                                                             {"less", less},
                                                             {"less_equal", less_equal},
                                                             {"greater", greater},
                                                             {"greater_equal", greater_equal}}) {
    ops.def(name, [op](nb::handle a, nb::handle b) { return op(operand_of(a), operand_of(b)); });
  }
  ops.def("select", [](const Tensor& condition, nb::handle a, nb::handle b) {
    return select(condition, operand_of(a), operand_of(b));
  });
  ops.def("cast",
          [](const Tensor& x, const std::string& dtype) { return cast(x, dtype_named(dtype)); });
  ops.def("bitcast",
          [](const Tensor& x, const std::string& dtype) { return bitcast(x, dtype_named(dtype)); });
  ops.def("full", [](const Shape& shape, double value, const std::string& dtype) {
    return full(shape, value, dtype_named(dtype));
  });
  ops.def("iota", iota);
}

void bind_shape_ops(nb::module_& ops) {
  ops.def("reshape", reshape);
  ops.def("squeeze", squeeze);
  ops.def("unsqueeze", unsqueeze);
  ops.def(
      "transpose",
      [](const Tensor& x, const std::optional<Shape>& axes) {
        return axes ? transpose(x, *axes) : transpose(x);
      },
      nb::arg(), nb::arg().none());
  ops.def("slice", nb::overload_cast<const Tensor&, int64_t, int64_t, int64_t, int64_t>(slice));
  ops.def("concat", concat);
  ops.def("broadcast_to", broadcast_to);
  ops.def("pad", pad);
  ops.def("gather", gather);
  ops.def("take", take);
  ops.def("take_along_axis", take_along_axis);
  ops.def("dynamic_slice", dynamic_slice);
  ops.def("dynamic_update", dynamic_update);
  ops.def("reduce_sum", reduce_sum);
  ops.def("reduce_mean", reduce_mean);
  ops.def("reduce_max", reduce_max);
  ops.def("reduce_min", reduce_min);
  ops.def("argmax", argmax);
  ops.def("cumsum", cumsum);
  ops.def("top_k", top_k);
}

void bind_layers(nb::module_& ops) {
  ops.def("matmul", matmul);
  ops.def("leaky_relu", leaky_relu);
  ops.def("softmax", softmax);
  ops.def("log_softmax", log_softmax);
  ops.def("rms_norm", rms_norm);
  ops.def("layer_norm", layer_norm);
  ops.def("dot_product_attention", dot_product_attention, nb::arg(), nb::arg(), nb::arg(),
          nb::arg(), nb::arg().none());
  ops.def("linear", linear, nb::arg(), nb::arg(), nb::arg().none());
  ops.def("conv", [](const Tensor& x, const Tensor& weight, Pair stride, Pair padding,
                     Pair dilation, int64_t groups) {
    const Window window = {stride, padding, dilation};
    return x.rank() == 3 ? conv1d(x, weight, window, groups) : conv2d(x, weight, window, groups);
  });
  ops.def("conv",
          [](const Tensor& x, const Filters& filters, Pair stride, Pair padding, Pair dilation) {
            const Window window = {stride, padding, dilation};
            return x.rank() == 3 ? conv1d(x, filters, window) : conv2d(x, filters, window);
          });
  for (const auto& [name, op] :
       {std::pair("max_pool2d", &max_pool2d), {"average_pool2d", &average_pool2d}}) {
    ops.def(name, [op](const Tensor& x, Pair size, Pair stride, Pair padding, Pair dilation) {
      return op(x, size, {stride, padding, dilation});
    });
  }
}

void bind_quantizers(nb::module_& ops) {
  ops.def("quantize", [](const Tensor& x, std::string_view type, int64_t axis,
                         const FloatArray& importance, int64_t threads) {
    const QuantizeOptions options = {
        axis, {importance.data(), importance.data() + importance.size()}, threads};
    const nb::gil_scoped_release released;
    return quantize(x, find_weight_type(type), options);
  });
  ops.def("quantize_filters", [](const Tensor& weight, std::string_view type, int64_t groups) {
    return quantize_filters(weight, find_weight_type(type), groups);
  });
  ops.def("pack_integers", [](const Shape& shape, int bits, const Bytes& codes,
                              const FloatArray& scales, const Bytes& zero_points) {
    return formats::pack_integers(shape, bits, {codes.data(), codes.size()},
                                  {scales.data(), scales.size()},
                                  {zero_points.data(), zero_points.size()});
  });
}

}  // namespace

void bind_ops(nb::module_& module) {
  bind_tensor(module);
  nb::module_ ops = module.def_submodule("ops");
  bind_element_ops(ops);
  bind_shape_ops(ops);
  bind_layers(ops);
  bind_quantizers(ops);
}

}  // namespace packlane::bindings
