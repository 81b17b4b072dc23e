// From resolved graphs to a StableHLO module. docs/contract.md describes the text.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "packlane/graph/graph.h"
#include "packlane/hlo/entry_point.h"
#include "packlane/irpa/archive.h"

namespace packlane {

/// A value in the function that is being written.
struct SsaValue {
  /// "%12"
  std::string name;
  TensorSpec spec;
};

using SsaValues = std::vector<SsaValue>;

class ModuleWriter;

/// What a converter writes with.
class ConversionContext {
 public:
  explicit ConversionContext(ModuleWriter& module) : module_(module) {}

  /// The target that the graph was resolved for, if any.
  [[nodiscard]] const std::optional<std::string>& target() const;
  /// The MLIR type of a value. A packed tensor is a vector of its bytes.
  [[nodiscard]] std::string type_of(const TensorSpec& spec) const;
  /// "(A, B) -> (C)"
  [[nodiscard]] std::string function_type(const SsaValues& operands,
                                          const TensorSpecs& results) const;

  /// Writes `%results = operation`.
  SsaValues emit(std::string_view operation, const TensorSpecs& results);
  /// Writes `%result = name operands settings : function type`, the form of most StableHLO ops.
  SsaValue emit(std::string_view name, const SsaValues& operands, std::string_view settings,
                const TensorSpec& result);
  /// Writes `// tensor_encoding: role=index name=... encoding=...` if the spec states an encoding.
  /// The operands and results of each node are annotated before its converter is called.
  void emit_encoding_annotation(const TensorSpec& spec, std::string_view role = "result",
                                size_t index = 0);

  /// Internal.
  [[nodiscard]] ModuleWriter& module() const { return module_; }
  [[nodiscard]] const std::string& body() const { return body_; }

 private:
  ModuleWriter& module_;
  std::string body_;
  size_t values_ = 0;
};

/// Writes one node, and returns its results.
using Converter =
    std::function<SsaValues(ConversionContext&, const Node&, const SsaValues& operands)>;

enum class WeightPlacement : uint8_t {
  /// Named in the module, held by the archive.
  kArchive,
  /// Constants in the module.
  kInline,
  /// Inline up to `inline_limit` bytes, in the archive above.
  kBySize,
  /// Arguments of each function, after its own. The archive holds the values to pass.
  kArguments,
};

struct EmitOptions {
  /// For a target without globals, kArchive means kArguments.
  WeightPlacement weights = WeightPlacement::kArchive;
  int64_t inline_limit = 4096;
  /// Puts the encoding on the type of each packed tensor. IREE parses this but cannot compile it.
  bool encodings_on_types = false;
  /// By op name. They come before the built-in converters, also inside decompositions.
  std::map<std::string, Converter, std::less<>> converters = {};
};

struct StableHloModule {
  std::string text;
  std::vector<EntryPoint> entry_points;
  /// What the archive must hold, in the order of first use.
  std::vector<ExternalParameterRef> parameters;
  /// Every named tensor: what `skainet.tensor_layouts` lists.
  std::map<std::string, TensorSpec> tensors;
  /// The objects that IREE must link, by the path that the text gives them.
  std::map<std::string, std::string_view> kernel_objects;
  /// By the name that IREE's profiler shows.
  std::map<std::string, KernelWork> kernel_work;
  /// What `iree-compile` needs for this text, besides the target's flags.
  std::vector<std::string> iree_flags;
};

/// The same graphs and options always give the same text.
StableHloModule emit_module(const std::vector<ResolvedComputeGraph>& functions,
                            const EmitOptions& options = {});

/// Writes model.mlir and the kernel objects into a folder, and with `write_module` model.irpa too.
void write_module_text(const StableHloModule& module, const std::string& folder);
void write_module(const StableHloModule& module, const std::string& folder,
                  const ProgressCallback& progress = nullptr);

}  // namespace packlane
