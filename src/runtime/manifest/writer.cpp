#include <charconv>

#include "base/files.h"
#include "base/sha256.h"
#include "runtime/manifest/format.h"

namespace packlane {
namespace {

template <class Entries>
Json table_of(const Entries& entries) {
  Json table = Json::object();
  for (const auto& [key, value] : entries) {
    table[key] = std::visit([](const auto& held) { return Json(held); }, value);
  }
  return table;
}

Json signature_of(const TensorSpecs& specs, bool with_names = false) {
  Json values = Json::array();
  for (const TensorSpec& spec : specs) {
    values.push_back({{"shape", spec.shape}, {"dtype", name_of(spec.dtype)}});
    if (const auto name = spec.identity(); name && with_names) {
      values.back()["name"] = *name;
    }
  }
  return values;
}

Json json_of(const Manifest& manifest) {
  Json root = {
      {"packlane_bundle", kBundleFormat},
      {"source",
       {{"path", escaped_path(manifest.source_path)}, {"sha256", manifest.source_sha256}}},
      {"architecture", manifest.architecture},
      {"pooling", manifest.pooling.empty() ? Json() : Json(manifest.pooling)},
      {"target", manifest.target},
      {"kernels", manifest.kernels},
      {"context", manifest.context},
      {"has_prompt_core", manifest.has_prompt_core},
      {"trained_context", manifest.trained_context},
      {"options", table_of(manifest.options)},
      {"iree", {{"version", manifest.iree_version}, {"flags", manifest.iree_flags}}},
      {"report", manifest.report},
      {"text", parse_json(without_lone_surrogates(manifest.text))},
  };
  for (const char* key :
       {"files", "fingerprints", "entry_points", "states", "kernel_work", "tensors"}) {
    root[key] = Json::object();
  }
  for (const auto& [name, part] : manifest.parts) {
    root["files"][name] = part.bytes;
    root["fingerprints"][name] = part.fingerprint;
  }
  const bool is_program = manifest.architecture == kProgramArchitecture;
  for (const EntryPoint& entry : manifest.entry_points) {
    root["entry_points"][entry.name] = {{"inputs", signature_of(entry.inputs, is_program)},
                                        {"weight_arguments", entry.weight_arguments},
                                        {"state_arguments", entry.state_arguments},
                                        {"outputs", signature_of(entry.outputs)}};
  }
  for (const StateInfo& state : manifest.states) {
    root["states"][state.name] = {{"kind", kStateKindNames.at(static_cast<size_t>(state.kind))},
                                  {"bytes", state.bytes},
                                  {"capacity", state.capacity},
                                  {"rewind", state.rewind}};
  }
  for (const auto& [name, work] : manifest.kernel_work) {
    root["kernel_work"][name] = {{"description", work.description},
                                 {"weight_bytes", work.weight_bytes},
                                 {"weight_elements", work.weight_elements}};
  }
  for (const auto& [name, tensor] : manifest.tensors) {
    root["tensors"][name] = {{"encoding", tensor.encoding},
                             {"bytes", tensor.bytes},
                             {"layout", table_of(tensor.layout)},
                             {"decisions", table_of(tensor.decisions)}};
  }
  if (!manifest.check_tokens.empty()) {
    root["gpu_check"] = {{"tokens", manifest.check_tokens}, {"values", manifest.check_values}};
  }
  root["checksum"] = seal_of(root);
  return root;
}

std::string dumped(const Json& json, int indent, Json::error_handler_t invalid_bytes) {
  return json.dump(indent, ' ', true, invalid_bytes);
}

}  // namespace

std::string seal_of(const Json& manifest) {
  Json sealed = Json::object();
  for (const char* key : {"context", "pooling", "entry_points", "states", "text"}) {
    sealed[key] = manifest.value(key, Json());
  }
  return Sha256()
      .add(std::as_bytes(std::span<const char>(dumped(sealed, -1, Json::error_handler_t::replace))))
      .finish();
}

std::string escaped_path(const std::string& path) {
  if (dumped(path, -1, Json::error_handler_t::replace) ==
      dumped(path, -1, Json::error_handler_t::ignore)) {
    return path;
  }
  std::string escaped;
  for (const unsigned char byte : path) {
    std::array<char, 3> digits = {};
    std::to_chars(&digits[1], digits.data() + digits.size(), byte, 16);
    escaped += byte > 127 ? std::string(digits.begin(), digits.end())
                          : std::string(1, static_cast<char>(byte));
  }
  return escaped;
}

std::string unescaped_path(const std::string& escaped) {
  std::string path;
  for (size_t i = 0; i < escaped.size(); ++i) {
    auto byte = static_cast<unsigned char>(escaped[i]);
    if (byte == 0 && i + 2 < escaped.size()) {
      std::from_chars(&escaped[i + 1], &escaped[i + 3], byte, 16);
      i += 2;
    }
    path += static_cast<char>(byte);
  }
  return path;
}

void write_manifest(const Manifest& manifest, const std::string& folder) {
  write_file(text(folder, "/", kManifestFile),
             dumped(json_of(manifest), 1, Json::error_handler_t::replace) + "\n");
}

}  // namespace packlane
