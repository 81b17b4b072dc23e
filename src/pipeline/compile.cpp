#include "packlane/pipeline/compile.h"

#include <algorithm>

#include "pipeline/entry_points.h"
#include "pipeline/report.h"

namespace packlane {
namespace {

CompiledModel compile_program(const ModelProgram& program) {
  const std::vector<ResolvedComputeGraph> functions =
      trace_entry_points(program, [&](Graph graph) { return program.resolve(std::move(graph)); });
  StableHloModule module = emit_module(functions, program.options().emit);
  Manifest manifest = program.manifest();
  manifest.report = compile_report(program, functions[0].graph(), module);
  manifest.iree_flags = program.target().iree_flags;
  if (!manifest.iree_flags.empty()) {
    std::ranges::copy(module.iree_flags, std::back_inserter(manifest.iree_flags));
  }
  manifest.entry_points = module.entry_points;
  manifest.kernel_work = module.kernel_work;
  for (const auto& [name, spec] : module.tensors) {
    manifest.tensors[name] = stored_tensor(spec);
  }
  return {std::move(module), program.target(), manifest.architecture,
          manifest.context,  manifest.report,  manifest.pooling,
          manifest};
}

}  // namespace

CompiledModel compile_model(const GgufFile& file, const CompileOptions& options) {
  const ModelProgram program(file, options);
  return within(file.path(), [&] { return compile_program(program); });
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
