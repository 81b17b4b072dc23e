// What a bundle says about itself in manifest.json. docs/architecture.md describes the keys.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "packlane/hlo/entry_point.h"
#include "packlane/state/state.h"

namespace packlane {

inline constexpr std::string_view kManifestFile = "manifest.json";
/// The architecture of a traced or imported program, whose entry points may be any.
inline constexpr std::string_view kProgramArchitecture = "program";
/// Of a tensor in a manifest.
inline constexpr int64_t kLargestRank = 8;

using OptionValue = std::variant<bool, int64_t, std::string>;
/// Compile options by the names of docs/cli.md.
using OptionValues = std::map<std::string, OptionValue, std::less<>>;

struct Manifest {
  using Fact = std::variant<int64_t, std::string, std::vector<int64_t>>;
  using Facts = std::vector<std::pair<std::string, Fact>>;

  /// A named tensor of the module. docs/contract.md lists the facts.
  struct StoredTensor {
    std::string encoding;
    int64_t bytes = 0;
    Facts layout;
    Facts decisions;
  };

  /// A file of the bundle.
  struct Part {
    int64_t bytes = 0;
    /// SHA-256, in hex.
    std::string fingerprint;
    /// Whether that is only of 512 samples of 4 KiB, as format 1 has it for a large part.
    bool is_sampled = false;
  };

  std::string source_path;
  /// Of all shards, one after the other.
  std::string source_sha256;
  std::string architecture;
  /// Empty unless it is an embedding model whose file names a pooling.
  std::string pooling;
  std::string target;
  /// "tuned" or "portable"
  std::string kernels;
  /// Whether `prefill` rounds otherwise than the entry points that decode, as on AMX.
  bool has_prompt_core = false;
  int64_t context = 0;
  int64_t trained_context = 0;
  /// Those that compile the same module again.
  OptionValues options;
  /// Of the IREE that made model.vmfb, if there is one.
  std::string iree_version;
  std::vector<std::string> iree_flags;
  std::vector<std::string> report;
  std::map<std::string, Part> parts;
  std::vector<EntryPoint> entry_points;
  std::vector<StateInfo> states;
  std::map<std::string, KernelWork> kernel_work;
  std::map<std::string, StoredTensor> tensors;
  /// A JSON object with the tokenizer's settings, or with a "refusal" that says why there are none.
  std::string text = "{}";
  /// Some of the CPU's results for these tokens, which a GPU must match on first use.
  std::vector<int32_t> check_tokens;
  std::vector<double> check_values;

  /// Null if the module has no such function.
  [[nodiscard]] const EntryPoint* find_entry_point(std::string_view name) const;
  /// Throws instead.
  [[nodiscard]] const EntryPoint& entry_point(std::string_view name) const;
  [[nodiscard]] int64_t slots() const;
  [[nodiscard]] int64_t vocabulary() const;
  /// The tokens that end a reply, from `text`.
  [[nodiscard]] std::vector<int32_t> stop_tokens() const;
};

/// Reads the manifest of a bundle of any released format, and checks its values and their limits.
/// It does not read the parts.
Manifest read_manifest(const std::string& folder);

void write_manifest(const Manifest& manifest, const std::string& folder);

}  // namespace packlane
