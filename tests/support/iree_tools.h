// Compiling and running modules with IREE's own programs, which are looked for on PATH.
// A test that needs a missing one is skipped.
#pragma once

#include <string>
#include <vector>

#include "check.h"
#include "packlane/hlo/emitter.h"
#include "packlane/passes/passes.h"

namespace packlane::testing {

/// Gives what the program printed. If the program fails, so does the test.
std::string run_tool(const std::string& tool, const std::vector<std::string>& arguments);

std::string contents_of(const std::filesystem::path& file);

/// The module as `iree-opt` prints it, having parsed and verified it.
std::string parsed_by_iree(const StableHloModule& module);

/// The bytes that `iree-dump-parameters` finds in an archive under `key`.
std::vector<std::byte> archived_bytes(const std::filesystem::path& archive, const std::string& key);

/// The target with tuned kernels. Skips the test if this build or this CPU lacks it.
Target tuned_target();

/// Skips the test if there is no Vulkan device. Modules then run under Vulkan's validation layers,
/// if those are installed, and any complaint fails the test.
Target vulkan_target(std::string_view name = "vulkan");

/// Skips the test unless `make test-all` runs it. Lavapipe takes about a second to load a kernel.
void skip_unless_slow_tests_run();

/// A module that has been written to a folder of its own and compiled there.
class CompiledModule {
 public:
  CompiledModule(StableHloModule module, const Target& target);

  /// Each call is a new process, so states start afresh. Weights that the function takes as
  /// arguments come from the archive.
  [[nodiscard]] Tensors call(const std::string& function, const Tensors& inputs) const;

 private:
  [[nodiscard]] std::string input_flag(size_t index, const TensorSpec& spec,
                                       std::span<const std::byte> bytes) const;

  StableHloModule module_;
  std::string device_;
  check::TempFolder folder_;
};

}  // namespace packlane::testing
