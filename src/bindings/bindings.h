// packlane._core, which only the Python package uses. python/packlane/_core.pyi declares it.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/array.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

#include "packlane/runtime/manifest.h"

namespace packlane::bindings {

namespace nb = nanobind;

using FloatArray = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
using AnyArray = nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>;
using NumpyArray = nb::ndarray<nb::numpy, nb::ro>;
using WithoutGil = nb::call_guard<nb::gil_scoped_release>;

/// Text from a file, in which bytes that are not UTF-8 become lone surrogates.
nb::str to_python(std::string_view text);
/// The tensor's storage, size, layout facts and decisions.
nb::dict to_python(const TensorSpec& spec);
nb::dict to_python(const Manifest::StoredTensor& tensor);
nb::dict to_python(const std::vector<EntryPoint>& entry_points);
/// The Python exception for a C++ one.
nb::object to_python(const std::exception_ptr& exception);

/// Both share the values, and keep them alive.
NumpyArray to_numpy(const Tensor& tensor);
Tensor from_numpy(const AnyArray& array);

void bind_files(nb::module_& module);
void bind_formats(nb::module_& module);
void bind_generation(nb::module_& module);
void bind_manifest(nb::module_& module);
void bind_ops(nb::module_& module);
void bind_options(nb::module_& module);
void bind_pipeline(nb::module_& module);
void bind_truncation_guard(nb::module_& module);

}  // namespace packlane::bindings
