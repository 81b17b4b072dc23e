#include <malloc.h>

#include "bindings/bindings.h"
#include "irpa/layout_facts.h"
#include "packlane/base/error.h"
#include "tensor/storage.h"

namespace packlane::bindings {
namespace {

nb::dict facts_to_python(const LayoutFacts& facts) {
  nb::dict entries;
  for (const auto& [key, fact] : facts) {
    entries[to_python(key)] = std::visit([](const auto& value) { return nb::cast(value); }, fact);
  }
  return entries;
}

void raise_packlane_error(const std::exception_ptr& exception, void* /*payload*/) {
  try {
    std::rethrow_exception(exception);
  } catch (const Error& error) {
    const nb::object type = nb::module_::import_("packlane._errors").attr("PacklaneError");
    PyErr_SetObject(type.ptr(), to_python(error.what()).ptr());
  }
}

}  // namespace

nb::str to_python(std::string_view text) {
  return nb::steal<nb::str>(
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "surrogateescape"));
}

nb::dict to_python(const TensorSpec& spec) {
  nb::dict tensor;
  tensor["encoding"] = storage_name(spec);
  tensor["bytes"] = spec.stored_bytes();
  tensor["layout"] = facts_to_python(layout_facts(spec));
  tensor["decisions"] = facts_to_python(decision_facts(spec));
  return tensor;
}

}  // namespace packlane::bindings

NB_MODULE(_core, module) {  // NOLINT: the macro is nanobind's
  using namespace packlane::bindings;
  nb::set_leak_warnings(false);
  nb::register_exception_translator(raise_packlane_error);
  bind_files(module);
  bind_formats(module);
  bind_generation(module);
  bind_pipeline(module);
  bind_truncation_guard(module);
  module.def("release_free_memory", [] {
#ifdef __GLIBC__
    malloc_trim(0);
#endif
  });
}
