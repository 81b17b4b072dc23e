// Bundles without Python.
#pragma once

#include <memory>
#include <string>

#include "packlane/pipeline/compile.h"
#include "packlane/runtime/module.h"

namespace packlane {

/// Writes model.mlir, the kernels, model.irpa and last manifest.json. `file` is the model's source.
/// The bundle has no tokenizer, so it takes only token ids.
void write_bundle(const CompiledModel& model, const GgufFile& file, const std::string& folder);

/// The same for what `compile_program` gives.
void write_bundle(const CompiledModel& program, const std::string& folder);

/// The entry points that `compile_model` gives for the same file and options, run op by op. It is
/// slow, and needs no compiler.
class EagerModule final : public Module {
 public:
  explicit EagerModule(const GgufFile& file, const CompileOptions& options = {});
  ~EagerModule() override;

  [[nodiscard]] const Manifest& manifest() const;
  Tensors call(std::string_view name, const Tensors& inputs) override;

 private:
  struct Program;
  std::unique_ptr<Program> program_;
};

}  // namespace packlane
