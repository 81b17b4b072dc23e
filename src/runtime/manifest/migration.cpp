// Brings a manifest of format 1 to today's, in memory. The bundle is not changed.
#include "runtime/manifest/format.h"

namespace packlane {

std::string without_lone_surrogates(std::string_view json) {
  std::string out;
  bool follows_high_surrogate = false;
  while (!json.empty()) {
    const size_t size = json.starts_with("\\u") ? 6 : json.starts_with('\\') ? 2 : 1;
    const std::string_view unit = json.substr(0, size);
    const bool is_lone = unit.starts_with("\\udc") && !follows_high_surrogate;
    out.append(is_lone ? "\\u0000" : "").append(unit.substr(is_lone ? 4 : 0));
    follows_high_surrogate = unit >= "\\ud800" && unit <= "\\udbff";
    json.remove_prefix(unit.size());
  }
  return out;
}

void migrate_from_format_1(Manifest& manifest) {
  constexpr int64_t kLargestUnsampledBytes = 32 << 20;
  for (auto& [name, part] : manifest.parts) {
    part.is_sampled = part.bytes > kLargestUnsampledBytes;
  }
  manifest.trained_context = manifest.context;
  manifest.iree_version.resize(
      std::min(manifest.iree_version.find("rc"), manifest.iree_version.size()));
  // Its only states were KV caches with a row for each position.
  for (const auto& [name, tensor] : manifest.tensors) {
    for (const auto& [key, fact] : tensor.layout) {
      const auto* shape = std::get_if<Shape>(&fact);
      if (name.ends_with("_cache") && key == "shape" && shape != nullptr) {
        manifest.states.push_back(
            {name, StateKind::kPositional, tensor.bytes, shape->size() == 3 ? (*shape)[1] : 0});
      }
    }
  }
}

}  // namespace packlane
