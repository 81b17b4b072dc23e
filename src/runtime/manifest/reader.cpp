#include <algorithm>
#include <filesystem>

#include "base/files.h"
#include "runtime/manifest/format.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

constexpr int64_t kLargestManifestBytes = 64'000'000;
constexpr int64_t kLargestArgument = int64_t{1} << 31;
constexpr int64_t kLargestTensor = int64_t{1} << 48;
constexpr int64_t kMostSlots = 4096;

Shape shape_in(const JsonField& field, int64_t largest) {
  Shape shape;
  int64_t room = largest;
  for (const JsonField& size : field.items()) {
    shape.push_back(size.integer(1, largest));
    room /= shape.back();
  }
  if (std::ssize(shape) > kLargestRank || room == 0) {
    field.refuse("must have at most ", kLargestRank, " axes and 1 to ", largest, " elements");
  }
  return shape;
}

TensorSpecs signature_in(const JsonField& field) {
  TensorSpecs specs;
  for (const JsonField& value : field.items()) {
    specs.push_back({shape_in(value["shape"], kLargestArgument),
                     dtype_attribute({{"dtype", value["dtype"].word()}})});
    if (value["name"].exists()) {
      specs.back() = specs.back().with_identity(value["name"].word());
    }
  }
  return specs;
}

Manifest::Facts facts_in(const JsonField& field) {
  Manifest::Facts facts;
  for (const auto& [key, value] : field.members()) {
    if (key == "shape") {
      facts.emplace_back(key, shape_in(value, kLargestTensor));
    } else if (value.json().is_array()) {
      std::vector<int64_t> numbers;
      for (const JsonField& item : value.items()) {
        numbers.push_back(item.integer());
      }
      facts.emplace_back(key, numbers);
    } else {
      facts.emplace_back(key,
                         value.json().is_number() ? Manifest::Fact(value.integer()) : value.word());
    }
  }
  return facts;
}

Manifest::StoredTensor tensor_in(const JsonField& tensor) {
  std::ignore = std::tuple(tensor["layout"]["kind"].word(), tensor["layout"]["dtype"].word(),
                           tensor["layout"]["shape"].items());
  return {tensor["encoding"].word(), tensor["bytes"].integer(), facts_in(tensor["layout"]),
          facts_in(tensor["decisions"])};
}

OptionValues options_in(const JsonField& field) {
  OptionValues options;
  for (const auto& [name, value] : field.members()) {
    if (!value.exists()) {
      continue;
    }
    if (name == "slots") {
      options[name] = value.integer(1, kMostSlots);
    } else if (value.json().is_boolean()) {
      options[name] = value.json().get<bool>();
    } else {
      options[name] = value.json().is_number() ? OptionValue(value.integer()) : value.word();
    }
  }
  return options;
}

std::map<std::string, Manifest::Part> parts_in(const JsonField& root) {
  std::map<std::string, Manifest::Part> parts;
  for (const auto& [name, size] : root["files"].members()) {
    if (name.starts_with('/') || std::ranges::count(split_text(name, '/'), "..") > 0 ||
        std::ranges::any_of(name, [](unsigned char letter) { return letter < ' '; })) {
      size.refuse("is not a path inside the bundle");
    }
    parts[name] = {size.integer(), root["fingerprints"][name].word()};
  }
  std::ignore = root["files"]["model.mlir"].integer() | root["files"]["model.irpa"].integer();
  return parts;
}

StateInfo state_in(const std::string& name, const JsonField& state) {
  const auto* kind = std::ranges::find(kStateKindNames, state["kind"].word());
  if (kind == kStateKindNames.end()) {
    state["kind"].refuse("must be one of ", join(kStateKindNames));
  }
  return {name, static_cast<StateKind>(kind - kStateKindNames.begin()), state["bytes"].integer(),
          state["capacity"].integer(), state["rewind"].integer()};
}

/// What every format has.
Manifest shared_keys_in(const JsonField& root) {
  Manifest manifest = {
      .source_path = unescaped_path(root["source"]["path"].word()),
      .source_sha256 = root["source"]["sha256"].word(),
      .architecture = root["architecture"].word(),
      .pooling = root["pooling"].exists() ? root["pooling"].word() : "",
      .target = root["target"].word(),
      .kernels = root["kernels"].word(),
      .context = root["context"].integer(1, INT32_MAX),
      .options = options_in(root["options"]),
      .iree_version = root["iree"]["version"].word(),
      .iree_flags = root["iree"]["flags"].words(),
      .report = root["report"].words(),
      .parts = parts_in(root),
  };
  for (const auto& [name, entry] : root["entry_points"].members()) {
    manifest.entry_points.push_back(
        {name, signature_in(entry["inputs"]), entry["weight_arguments"].words(),
         signature_in(entry["outputs"]), entry["state_arguments"].words()});
  }
  for (const auto& [name, work] : root["kernel_work"].members()) {
    manifest.kernel_work[name] = {work["description"].word(), work["weight_bytes"].integer(),
                                  work["weight_elements"].integer()};
  }
  for (const auto& [name, tensor] : root["tensors"].members()) {
    manifest.tensors[name] = tensor_in(tensor);
  }
  std::ignore = root["text"].members();
  manifest.text = root["text"].json().dump();
  return manifest;
}

void read_format_2_keys(const JsonField& root, Manifest& manifest) {
  manifest.trained_context = root["trained_context"].integer(1, INT32_MAX);
  manifest.has_prompt_core = root["has_prompt_core"].json() == true;
  for (const auto& [name, state] : root["states"].members()) {
    manifest.states.push_back(state_in(name, state));
  }
  if (const JsonField check = root["gpu_check"]; check.exists()) {
    for (const JsonField& token : check["tokens"].items()) {
      manifest.check_tokens.push_back(static_cast<int32_t>(token.integer(0, INT32_MAX)));
    }
    for (const JsonField& value : check["values"].items()) {
      manifest.check_values.push_back(value.number());
    }
  }
}

Manifest manifest_in(std::string_view contents) {
  const Json json = parse_json(without_lone_surrogates(contents));
  if (!json.is_object() || !json.contains("packlane_bundle")) {
    fail("not the manifest of a Packlane bundle");
  }
  const JsonField root(json);
  const int64_t format = root["packlane_bundle"].integer(1);
  if (format > kBundleFormat) {
    fail("bundle format ", format, " needs a newer Packlane");
  }
  Manifest manifest = shared_keys_in(root);
  if (format == 1) {
    migrate_from_format_1(manifest);
  } else {
    read_format_2_keys(root, manifest);
  }
  check_consistency(manifest);
  if (format > 1 && root["checksum"].word() != seal_of(json)) {
    fail("was changed after it was written; compile the bundle again");
  }
  return manifest;
}

}  // namespace

Manifest read_manifest(const std::string& folder) {
  const std::string path = text(folder, "/", kManifestFile);
  if (std::error_code ignored; !std::filesystem::is_regular_file(path, ignored)) {
    fail(folder, ": not a bundle, as it has no ", kManifestFile);
  }
  return within(path, [&] {
    if (std::cmp_greater(std::filesystem::file_size(path), kLargestManifestBytes)) {
      fail("larger than the limit of ", kLargestManifestBytes, " bytes");
    }
    return manifest_in(read_file(path));
  });
}

}  // namespace packlane
