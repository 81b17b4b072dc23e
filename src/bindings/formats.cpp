#include "backends/cpu/formats.h"

#include "bindings/bindings.h"
#include "models/families/families.h"
#include "packlane/tensor/format.h"

namespace packlane::bindings {
namespace {

nb::dict format_to_python(const Format& format) {
  const TensorEncoding& encoding = format.encoding;
  const TensorSpec matrix =
      TensorSpec{{1, 32 * encoding.block_elements()}, format.dtype}.with_tensor_encoding(encoding);
  nb::dict entry;
  entry["name"] = format.name;
  entry["ggml_id"] = format.ggml_id;
  entry["block_elements"] = encoding.block_elements();
  entry["block_bytes"] = encoding.block_bytes();
  entry["has_encoder"] = format.has_encoder();
  entry["has_kernels"] = kernel_object_for(matrix).has_value();
  return entry;
}

}  // namespace

void bind_formats(nb::module_& module) {
  module.def("architectures", [] {
    nb::dict published;
    for (const models::Family& family : models::kFamilies) {
      published[to_python(family.architecture)] = family.models;
    }
    return published;
  });
  module.def("weight_type_for_rows", [](std::string_view name, int64_t columns) {
    return format_for_rows(find_weight_type(name), columns).name;
  });
  module.def("formats", [] {
    nb::list entries;
    for (const Format* format : all_formats()) {
      entries.append(format_to_python(*format));
    }
    return entries;
  });
}

}  // namespace packlane::bindings
