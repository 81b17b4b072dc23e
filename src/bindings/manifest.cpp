#include "bindings/bindings.h"

namespace packlane::bindings {
namespace {

nb::list signature_to_python(const TensorSpecs& specs) {
  nb::list values;
  for (const TensorSpec& spec : specs) {
    nb::dict value;
    value["shape"] = spec.shape;
    value["dtype"] = name_of(spec.dtype);
    if (const auto name = spec.identity()) {
      value["name"] = to_python(*name);
    }
    values.append(value);
  }
  return values;
}

nb::dict stored_tensors_of(const Manifest& manifest) {
  nb::dict tensors;
  for (const auto& [name, tensor] : manifest.tensors) {
    tensors[to_python(name)] = to_python(tensor);
  }
  return tensors;
}

}  // namespace

nb::dict to_python(const std::vector<EntryPoint>& entry_points) {
  nb::dict entries;
  for (const EntryPoint& entry : entry_points) {
    nb::dict signature;
    signature["inputs"] = signature_to_python(entry.inputs);
    signature["weight_arguments"] = entry.weight_arguments;
    signature["state_arguments"] = entry.state_arguments;
    signature["outputs"] = signature_to_python(entry.outputs);
    entries[to_python(entry.name)] = signature;
  }
  return entries;
}

void bind_manifest(nb::module_& module) {
  using Path = std::filesystem::path;
  nb::class_<Manifest::Part>(module, "Part")
      .def(nb::init<int64_t, std::string>())
      .def_ro("bytes", &Manifest::Part::bytes)
      .def_ro("fingerprint", &Manifest::Part::fingerprint)
      .def_ro("is_sampled", &Manifest::Part::is_sampled);
  nb::class_<KernelWork>(module, "KernelWork")
      .def_ro("description", &KernelWork::description)
      .def_ro("weight_bytes", &KernelWork::weight_bytes)
      .def_ro("weight_elements", &KernelWork::weight_elements);
  nb::class_<StateInfo>(module, "StateInfo")
      .def_ro("name", &StateInfo::name)
      .def_ro("bytes", &StateInfo::bytes)
      .def_ro("capacity", &StateInfo::capacity);
  nb::class_<Manifest>(module, "Manifest")
      .def_prop_rw(
          "source_path", [](const Manifest& self) { return Path(self.source_path); },
          [](Manifest& self, const Path& path) { self.source_path = path.string(); })
      .def_rw("source_sha256", &Manifest::source_sha256)
      .def_ro("architecture", &Manifest::architecture)
      .def_ro("pooling", &Manifest::pooling)
      .def_ro("target", &Manifest::target)
      .def_ro("kernels", &Manifest::kernels)
      .def_ro("context", &Manifest::context)
      .def_ro("trained_context", &Manifest::trained_context)
      .def_ro("options", &Manifest::options)
      .def_rw("iree_version", &Manifest::iree_version)
      .def_ro("iree_flags", &Manifest::iree_flags)
      .def_rw("parts", &Manifest::parts, nb::rv_policy::copy)
      .def_ro("states", &Manifest::states)
      .def_ro("kernel_work", &Manifest::kernel_work)
      .def_rw("report", &Manifest::report)
      .def_rw("text", &Manifest::text)
      .def_rw("check_tokens", &Manifest::check_tokens)
      .def_rw("check_values", &Manifest::check_values)
      .def_prop_ro("slots", &Manifest::slots)
      .def_prop_ro("vocabulary", &Manifest::vocabulary)
      .def("entry_points", [](const Manifest& self) { return to_python(self.entry_points); })
      .def("tensors", stored_tensors_of)
      .def("write", [](const Manifest& self, const Path& folder) { write_manifest(self, folder); });
  module.def("read_manifest", [](const Path& folder) { return read_manifest(folder); });
}

}  // namespace packlane::bindings
