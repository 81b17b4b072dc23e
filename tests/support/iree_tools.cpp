#include "iree_tools.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <fstream>

#include "base/files.h"
#include "base/text.h"

extern char** environ;  // NOLINT(readability-redundant-declaration): macOS does not declare it

namespace packlane::testing {
namespace {

constexpr size_t kLongestReport = 3000;

std::vector<std::byte> bytes_in(const std::filesystem::path& file) {
  const std::string contents = contents_of(file);
  const std::span<const std::byte> bytes = std::as_bytes(std::span(contents));
  return {bytes.begin(), bytes.end()};
}

}  // namespace

std::string run_tool(const std::string& tool, const std::vector<std::string>& arguments) {
  std::vector<std::string> words = {tool};
  words.insert(words.end(), arguments.begin(), arguments.end());
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) {
    pointers.push_back(word.data());
  }
  pointers.push_back(nullptr);

  const check::TempFolder folder;
  const std::filesystem::path log = folder / "log";
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_adddup2(&actions, STDOUT_FILENO, STDERR_FILENO);
  pid_t child = 0;
  const int error = posix_spawnp(&child, tool.c_str(), &actions, nullptr, pointers.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  const check::Context context(tool + ", which `make setup` installs and which must be on PATH");
  CHECK_EQ(error, 0);
  int status = 0;
  CHECK_EQ(waitpid(child, &status, 0), child);
  if (status != 0) {
    check::fail(
        {__FILE__, __LINE__, tool.c_str()},
        text("ended with status ", status, ":\n", contents_of(log).substr(0, kLongestReport)));
  }
  return contents_of(log);
}

std::string contents_of(const std::filesystem::path& file) {
  const std::ifstream stream(file, std::ios::binary);
  CHECK(stream.is_open());
  std::ostringstream contents;
  contents << stream.rdbuf();
  return contents.str();
}

std::string parsed_by_iree(const StableHloModule& module) {
  const check::TempFolder folder;
  write_module_text(module, folder.path());
  return run_tool("iree-opt", {folder / "model.mlir"});
}

std::vector<std::byte> archived_bytes(const std::filesystem::path& archive,
                                      const std::string& key) {
  const check::TempFolder folder;
  const std::string file = folder / "bytes";
  // It extracts only from an archive that is in memory.
  run_tool("iree-dump-parameters",
           {"--parameter_mode=preload", "--parameters=model=" + archive.string(),
            text("--extract=model::", key, "=", file)});
  return bytes_in(file);
}

Target tuned_target() {
  Target target = TargetOptimizers::find("host");
  if (!target.tuned_kernels) {
    SKIP("there are no tuned kernels for this CPU");
  }
  return target;
}

Target vulkan_target(std::string_view name) {
  if (run_tool("iree-run-module", {"--list_devices"}).find("vulkan://") == std::string::npos) {
    SKIP("there is no Vulkan device");
  }
  // Optimizing the shaders would take lavapipe far longer than running them.
  setenv("GALLIVM_PERF", "nopt", 0);
  if (std::filesystem::exists(
          "/usr/share/vulkan/explicit_layer.d/VkLayer_khronos_validation.json")) {
    setenv("VK_INSTANCE_LAYERS", "VK_LAYER_KHRONOS_validation", 0);
  }
  return TargetOptimizers::find(name);
}

void skip_unless_slow_tests_run() {
  if (std::getenv("PACKLANE_SLOW_TESTS") == nullptr) {
    SKIP("it is slow; `make test-all` runs it");
  }
}

CompiledModule::CompiledModule(StableHloModule module, const Target& target)
    : module_(std::move(module)), device_(target.device == "cpu" ? "local-task" : target.device) {
  write_module(module_, folder_.path());
  std::vector<std::string> arguments = {
      folder_ / "model.mlir", "-o", folder_ / "model.vmfb",
      "--iree-hal-executable-object-search-path=" + folder_.path().string()};
  arguments.insert(arguments.end(), target.iree_flags.begin(), target.iree_flags.end());
  arguments.insert(arguments.end(), module_.iree_flags.begin(), module_.iree_flags.end());
  run_tool("iree-compile", arguments);
}

std::string CompiledModule::input_flag(size_t index, const TensorSpec& spec,
                                       std::span<const std::byte> bytes) const {
  const std::string file = folder_ / text("input", index);
  write_file(file, {reinterpret_cast<const char*>(bytes.data()), bytes.size()});
  if (spec.is_packed()) {
    return text("--input=", bytes.size(), "xi8=@", file);
  }
  return text("--input=", join(spec.shape, "x"), spec.rank() > 0 ? "x" : "", spec.dtype, "=@",
              file);
}

Tensors CompiledModule::call(const std::string& function, const Tensors& inputs) const {
  const auto entry = std::ranges::find(module_.entry_points, function, &EntryPoint::name);
  CHECK(entry != module_.entry_points.end());
  const std::filesystem::path archive = folder_ / "model.irpa";
  std::vector<std::string> arguments = {"--device=" + device_, "--function=" + function,
                                        "--module=" + (folder_ / "model.vmfb").string()};
  // Without the archive, a module that should hold or be given its weights has to.
  if (entry->weight_arguments.empty() && !module_.parameters.empty()) {
    arguments.push_back("--parameters=model=" + archive.string());
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec& spec = entry->inputs.at(i);
    const TensorData data = inputs[i].data().reordered(spec.stored_order());
    arguments.push_back(input_flag(arguments.size(), spec, data.bytes().view));
  }
  for (const std::string& key : entry->weight_arguments) {
    arguments.push_back(
        input_flag(arguments.size(), module_.tensors.at(key), archived_bytes(archive, key)));
  }
  for (size_t i = 0; i < entry->outputs.size(); ++i) {
    arguments.push_back("--output=@" + (folder_ / text("output", i)).string());
  }
  const std::string messages = run_tool("iree-run-module", arguments);
  const check::Context context(messages.substr(0, kLongestReport));
  CHECK(messages.find("Validation") == std::string::npos);

  Tensors outputs;
  for (const TensorSpec& spec : entry->outputs) {
    const SharedBytes bytes = SharedBytes::own(bytes_in(folder_ / text("output", outputs.size())));
    outputs.emplace_back(
        TensorData(spec.shape, spec.stored_encoding(), bytes, spec.stored_order(), spec.dtype));
  }
  return outputs;
}

}  // namespace packlane::testing
