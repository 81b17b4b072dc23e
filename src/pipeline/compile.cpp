#include "packlane/pipeline/compile.h"

#include <algorithm>

#include "pipeline/entry_points.h"
#include "pipeline/report.h"

namespace packlane {
namespace {

CompiledModel compile_entry_points(const ModelProgram& program) {
  const std::vector<ResolvedComputeGraph> functions =
      trace_entry_points(program, [&](Graph graph) { return program.resolve(std::move(graph)); });
  StableHloModule module = emit_module(functions, program.options().emit);
  Manifest manifest = program.manifest();
  manifest.report = program.notes();
  // The first function has every op that the others have.
  std::ranges::move(
      compile_report(std::span(functions).first(1), program.target(), program.options(), module),
      std::back_inserter(manifest.report));
  if (const int64_t trained = program.model().trained_context; program.context() > trained) {
    manifest.report.push_back(text("the context of ", program.context(),
                                   " tokens is longer than the ", trained,
                                   " that the model was trained for"));
  }
  return compiled_model(std::move(module), program.target(), std::move(manifest));
}

}  // namespace

CompiledModel compile_model(const GgufFile& file, const CompileOptions& options) {
  const ModelProgram program(file, options);
  return within(file.path(), [&] { return compile_entry_points(program); });
}

std::string shell_word(std::string_view word) {
  constexpr std::string_view kPlain =
      "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-_=+,./:";
  if (!word.empty() && word.find_first_not_of(kPlain) == std::string_view::npos) {
    return std::string(word);
  }
  std::string quoted = "'";
  for (const char letter : word) {
    quoted += letter == '\'' ? std::string(R"('\'')") : std::string(1, letter);
  }
  return quoted + "'";
}

std::string iree_compile_command(const Target& target, const StableHloModule& module) {
  std::string command =
      "iree-compile model.mlir -o model.vmfb --iree-hal-executable-object-search-path=.";
  for (const auto& flags : {target.iree_flags, module.iree_flags}) {
    for (const std::string& flag : flags) {
      command += " " + shell_word(flag);
    }
  }
  return command;
}

}  // namespace packlane
