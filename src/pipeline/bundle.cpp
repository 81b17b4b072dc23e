#include "packlane/pipeline/bundle.h"

#include "base/files.h"
#include "base/sha256.h"
#include "graph/interpreter.h"
#include "hlo/module_writer.h"
#include "pipeline/entry_points.h"
#include "pipeline/traced/graph_file.h"

namespace packlane {
namespace {

void write_parts(const CompiledModel& model, Manifest manifest, const std::string& folder) {
  write_module(model.module, folder);
  std::vector<std::string> names = {"model.mlir", "model.irpa"};
  if (!model.graphs.empty()) {
    write_file(text(folder, "/", kGraphsFile), model.graphs);
    names.emplace_back(kGraphsFile);
  }
  for (const auto& [name, bytes] : model.module.kernel_objects) {
    names.push_back(name);
  }
  for (const std::string& name : names) {
    const MappedFile part(text(folder, "/", name));
    manifest.parts[name] = {std::ssize(part.bytes()), Sha256().add(part.bytes()).finish()};
  }
  write_manifest(manifest, folder);
}

}  // namespace

void write_bundle(const CompiledModel& model, const GgufFile& file, const std::string& folder) {
  Manifest manifest = model.manifest;
  Sha256 source;
  for (const SharedBytes& shard : file.mappings()) {
    source.add(shard.view);
  }
  manifest.source_sha256 = source.finish();
  write_parts(model, std::move(manifest), folder);
}

void write_bundle(const CompiledModel& program, const std::string& folder) {
  write_parts(program, program.manifest, folder);
}

struct EagerModule::Program {
  Manifest manifest;
  std::map<std::string, Graph, std::less<>> functions = {};
  Interpreter interpreter = {};
};

EagerModule::EagerModule(const GgufFile& file, const CompileOptions& options) {
  const ModelProgram program(file, options);
  program_ = std::make_unique<Program>(Program{program.manifest()});
  const auto as_traced = [](Graph graph) { return ResolvedComputeGraph(std::move(graph)); };
  for (const ResolvedComputeGraph& function : trace_entry_points(program, as_traced)) {
    program_->functions.emplace(function.graph().name, function.graph());
    program_->manifest.entry_points.push_back(signature_of(function.graph()));
  }
}

EagerModule::~EagerModule() = default;

const Manifest& EagerModule::manifest() const {
  return program_->manifest;
}

Tensors EagerModule::call(std::string_view name, const Tensors& inputs) {
  return program_->interpreter.run(
      program_->functions.at(program_->manifest.entry_point(name).name), inputs);
}

}  // namespace packlane
