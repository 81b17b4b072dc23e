// From a model file, or from traces, to a module. `write_module` then gives model.mlir and
// model.irpa.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "packlane/gguf/gguf_file.h"
#include "packlane/hlo/emitter.h"
#include "packlane/passes/passes.h"
#include "packlane/runtime/manifest.h"

namespace packlane {

enum class KernelChoice : uint8_t { kTuned, kPortable };

struct CompileOptions {
  std::string target = "host";
  /// By default, tuned if the target has kernels.
  std::optional<KernelChoice> kernels = std::nullopt;
  std::string profile = "desktop";
  /// Tokens that the KV cache holds. By default the profile's, or the model's own if that is less.
  /// 0 asks for the model's own.
  std::optional<int64_t> context = std::nullopt;
  /// How the KV cache is stored: "f16", "q8_0", "q4_0", "turbo4" or another type of
  /// docs/kv-cache.md.
  std::string cache_type_k = "f16";
  std::string cache_type_v = "f16";
  /// Refuses to widen or decode a weight, whatever the profile allows.
  bool strict = false;
  /// Takes the place of the target's feed order.
  std::optional<BlockOrder> block_order = std::nullopt;
  /// Runs the QuantTypesPass, which needs the portable lowering.
  bool quant_types = false;
  EmitOptions emit = {};
  /// A folder that gets each function's graph after each pass.
  std::optional<std::string> dump_passes = std::nullopt;
  /// How many sequences the KV cache holds, each of `context` tokens. From 1 to 64.
  int64_t slots = 1;
  /// How many devices share the weights and the KV cache. More than one needs the target "xla".
  int64_t shard = 1;
  /// For the tokenizer, which only Python builds. The manifest records it.
  std::optional<std::string> pre_tokenizer = std::nullopt;
  /// Keeps the file's head for multi-token prediction, from which speculation can then draft.
  bool prediction_head = false;
  /// Only for `compile_program`: the type, such as "Q8_0", that its matrices, tables and filters of
  /// floats are stored in.
  std::optional<std::string> weight_type = std::nullopt;
};

struct CompiledModel {
  /// docs/targets.md describes its entry points.
  StableHloModule module;
  Target target;
  std::string architecture;
  int64_t context = 0;
  /// One line for each thing that costs memory or quality, such as a weight that is not kept
  /// packed.
  std::vector<std::string> report;
  /// For an embedding model, the pooling that its file names: "mean", "cls" or "last".
  std::string pooling = {};
  /// All but what is known only once the files are written.
  Manifest manifest = {};
  /// Only from `compile_program`: the text of program.json, which `plan` and `verify` read.
  std::string graphs = {};
};

/// Reads no weights, unless they are widened or written inline. Errors start with the file's path.
CompiledModel compile_model(const GgufFile& file, const CompileOptions& options = {});

/// The same for functions of one's own. They share weights and states that have the same name.
CompiledModel compile_program(const std::vector<Tape>& functions,
                              const CompileOptions& options = {});

/// The line for a POSIX shell that makes model.vmfb, in the folder that the module was written to.
std::string iree_compile_command(const Target& target, const StableHloModule& module);

/// `word`, quoted if a POSIX shell would otherwise split or expand it.
std::string shell_word(std::string_view word);

}  // namespace packlane
