#include "bindings/bindings.h"
#include "gguf/header_writer.h"
#include "packlane/gguf/loader.h"

namespace packlane::bindings {
namespace {

nb::object any_to_python(const MetadataValue& value);

template <class T>
nb::object value_to_python(const T& value) {
  if constexpr (std::is_same_v<T, std::string>) {
    return to_python(value);
  } else if constexpr (std::is_same_v<T, MetadataArray>) {
    return any_to_python(value.elements);
  } else if constexpr (std::is_arithmetic_v<T>) {
    return nb::cast(value);
  } else {
    nb::list items;
    for (const auto& item : value) {
      items.append(value_to_python<typename T::value_type>(item));
    }
    return items;
  }
}

nb::object any_to_python(const MetadataValue& value) {
  return std::visit([](const auto& held) { return value_to_python(held); }, value);
}

std::vector<std::filesystem::path> paths_of(const GgufFile& file) {
  return {file.paths().begin(), file.paths().end()};
}

/// With those of the arrays in it. A single value has none.
size_t count_elements(const MetadataValue& value) {
  return std::visit(
      []<class T>(const T& held) -> size_t {
        if constexpr (std::is_arithmetic_v<T> || std::is_same_v<T, std::string>) {
          return 0;
        } else {
          size_t count = held.size();
          if constexpr (std::is_same_v<T, std::vector<MetadataArray>>) {
            for (const MetadataArray& inner : held) {
              count += count_elements(inner.elements);
            }
          }
          return count;
        }
      },
      value);
}

/// An array of more than `longest` elements is only described.
nb::dict metadata_of(const GgufFile& file, std::optional<size_t> longest) {
  nb::dict metadata;
  for (const auto& [key, value] : file.metadata()) {
    const bool is_long = longest && count_elements(value) > *longest;
    metadata[to_python(key)] = is_long ? to_python(describe(value)) : any_to_python(value);
  }
  return metadata;
}

nb::dict tensors_of(const GgufFile& file) {
  nb::dict tensors;
  for (const GgufTensor& tensor : file.tensors()) {
    tensors[to_python(tensor.name)] = to_python(tensor.spec);
  }
  return tensors;
}

}  // namespace

void bind_files(nb::module_& module) {
  nb::class_<GgufFile>(module, "GgufFile")
      .def("__init__",
           [](GgufFile* self, const std::filesystem::path& path) {
             new (self) GgufFile(path.string());
           })
      .def_prop_ro("paths", paths_of)
      .def("metadata", metadata_of, nb::arg("longest") = nb::none())
      .def("element_count",
           [](const GgufFile& file, std::string_view key) {
             const auto entry = file.metadata().find(key);
             return entry == file.metadata().end() ? 0 : count_elements(entry->second);
           })
      .def("tensors", tensors_of)
      .def("weight",
           [](const GgufFile& file, const std::string& name) { return load_weight(file, name); })
      .def("rewritten_header",
           [](const GgufFile& file, const gguf::NewKeys& keys,
              const std::vector<std::pair<std::string, uint32_t>>& types) {
             const std::string header = gguf::rewritten_header(file, keys, types);
             return nb::bytes(header.data(), header.size());
           })
      .def("decoded_bytes", [](const GgufFile& file, const std::string& name) {
        const std::vector<float> values = load_weight(file, name).to_floats();
        return nb::bytes(values.data(), values.size() * sizeof(float));
      });
}

}  // namespace packlane::bindings
