#include "pipeline/options.h"

#include "base/text.h"
#include "bindings/bindings.h"

namespace packlane::bindings {
namespace {

/// A keyword that is None is not given.
OptionValues option_values(const nb::kwargs& keywords) {
  OptionValues values;
  for (const auto [key, value] : keywords) {
    const auto name = nb::cast<std::string>(key);
    std::filesystem::path word;
    int64_t number = 0;
    if (nb::isinstance<nb::bool_>(value)) {
      values[name] = nb::cast<bool>(value);
    } else if (nb::try_cast(value, word)) {
      values[name] = word.string();
    } else if (nb::try_cast(value, number)) {
      values[name] = number;
    } else if (!value.is_none()) {
      fail("option ", in_quotes(name), " cannot be ", in_quotes(nb::repr(value).c_str()));
    }
  }
  return values;
}

}  // namespace

void bind_options(nb::module_& module) {
  nb::class_<Option>(module, "Option")
      .def_ro("name", &Option::name)
      .def_prop_ro("type",
                   [](const Option& option) {
                     return std::array{"flag", "integer", "word", "path"}.at(
                         static_cast<size_t>(option.field.type));
                   })
      .def_prop_ro("choices", [](const Option& option) { return option.field.choices; })
      .def_prop_ro("flags", [](const Option& option) { return split_text(option.flags, ' '); })
      .def_ro("help", &Option::help)
      .def_ro("changes_archive", &Option::changes_archive)
      .def_ro("is_for_export", &Option::is_for_export)
      .def_ro("least", &Option::least);
  module.def("all_options", [] { return std::vector(all_options().begin(), all_options().end()); });
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def("__init__",
           [](CompileOptions* self, const nb::kwargs& keywords) {
             new (self) CompileOptions(options_from(option_values(keywords)));
           })
      .def("values", values_of);
}

}  // namespace packlane::bindings
