#include <malloc.h>

#include "bindings/bindings.h"
#include "packlane/base/error.h"
#include "pipeline/resolution.h"

namespace packlane::bindings {
namespace {

nb::dict facts_to_python(const Manifest::Facts& facts) {
  nb::dict entries;
  for (const auto& [key, fact] : facts) {
    entries[to_python(key)] = std::visit([](const auto& value) { return nb::cast(value); }, fact);
  }
  return entries;
}

nb::object packlane_error_type() {
  return nb::module_::import_("packlane._errors").attr("PacklaneError");
}

void raise_packlane_error(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    PyErr_SetObject(packlane_error_type().ptr(), to_python(error.what()).ptr());
  }
}

}  // namespace

nb::str to_python(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape"));
}

nb::dict to_python(const TensorSpec& spec) {
  return to_python(stored_tensor(spec));
}

nb::dict to_python(const Manifest::StoredTensor& tensor) {
  nb::dict entry;
  entry["encoding"] = tensor.encoding;
  entry["bytes"] = tensor.bytes;
  entry["layout"] = facts_to_python(tensor.layout);
  entry["decisions"] = facts_to_python(tensor.decisions);
  return entry;
}

nb::object to_python(const std::exception_ptr& exception) {
  try {
    std::rethrow_exception(exception);
  } catch (const nb::python_error& error) {
    return nb::borrow(error.value());
  } catch (const Error& error) {
    return packlane_error_type()(to_python(error.what()));
  } catch (const std::bad_alloc&) {
    return nb::handle(PyExc_MemoryError)();
  } catch (const std::exception& error) {
    return nb::handle(PyExc_RuntimeError)(to_python(error.what()));
  }
}

}  // namespace packlane::bindings

NB_MODULE(_core, module) {  // NOLINT: the macro is nanobind's
  using namespace packlane::bindings;
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_packlane_error);
  bind_ops(module);
  bind_files(module);
  bind_formats(module);
  bind_manifest(module);
  bind_options(module);
  bind_generation(module);
  bind_pipeline(module);
  bind_truncation_guard(module);
  module.def("release_free_memory", [] {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
  });
}
