// From a GGUF file, through the model, its plan and the passes, to the text and the archive.
//
// An input is kChoiceBytes bytes that pick options, and then the file. A further "GGUF" starts the
// next part of a split model. Files are extended with zeros, so an input needs to hold only headers
// and no mutation is spent on weights.
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <utility>

#include "base/text.h"
#include "gguf/finite_weights.h"
#include "packlane/pipeline/compile.h"
#include "pipeline/plan.h"
#include "pipeline/program.h"
#include "properties.h"

namespace packlane::fuzzing {
namespace {

constexpr size_t kChoiceBytes = 4;
constexpr size_t kMostParts = 4;
constexpr size_t kFileBytes = 4'000'000;
/// Larger weights are not decoded or written as text, which would take most of the time.
constexpr int64_t kSmallModelBytes = 100'000;

/// Loading alone is many times quicker, so it tries many more values of the keys.
enum class Job : uint8_t { kCompile, kLoad, kPlan, kScan };

/// Reads a number as the digits of a mixed base. Zero picks the first of each list.
class Choices {
 public:
  explicit Choices(std::string_view bytes) {
    for (const unsigned char byte : bytes) {
      digits_ = digits_ * 256 + byte;
    }
  }

  size_t below(size_t count) { return std::exchange(digits_, digits_ / count) % count; }

  template <class T>
  T among(std::initializer_list<T> values) {
    return values.begin()[below(values.size())];
  }

 private:
  size_t digits_ = 0;
};

class ScratchFolder {
 public:
  ScratchFolder() { std::filesystem::create_directory(path); }
  ~ScratchFolder() { std::filesystem::remove_all(path); }

  const std::filesystem::path path =
      std::filesystem::temp_directory_path() / text("packlane-fuzz-", ::getpid());
};

std::vector<std::string> write_parts(std::string_view bytes, const std::filesystem::path& folder,
                                     bool extends) {
  std::vector<std::string_view> parts;
  while (parts.size() + 1 < kMostParts && bytes.find("GGUF", 1) != std::string_view::npos) {
    parts.push_back(bytes.substr(0, bytes.find("GGUF", 1)));
    bytes.remove_prefix(parts.back().size());
  }
  parts.push_back(bytes);
  std::vector<std::string> paths;
  for (const std::string_view part : parts) {
    paths.push_back(folder / text("m-0000", paths.size() + 1, "-of-0000", parts.size(), ".gguf"));
    std::ofstream(paths.back(), std::ios::binary) << part;
    if (extends) {
      std::filesystem::resize_file(paths.back(), kFileBytes);
    }
  }
  return paths;
}

CompileOptions chosen_options(Choices& choices, bool is_small) {
  using Context = std::optional<int64_t>;
  using Order = std::optional<BlockOrder>;
  CompileOptions options;
  options.target = choices.among({"host", "generic"});
  options.context = choices.among<Context>({std::nullopt, 1, 37, int64_t{1} << 30});
  options.cache_type_k = choices.among({"f16", "q8_0", "turbo3", "turbo4_qjl"});
  options.cache_type_v = choices.among({"f16", "q4_0"});
  options.block_order = choices.among<Order>({std::nullopt, BlockOrder::input_block_major()});
  options.strict = choices.among({false, true});
  options.quant_types = choices.among({false, is_small});
  options.emit.encodings_on_types = choices.among({false, true});
  options.emit.weights =
      choices.among({WeightPlacement::kArchive, WeightPlacement::kArguments,
                     is_small ? WeightPlacement::kInline : WeightPlacement::kBySize});
  return options;
}

void use_model(const GgufFile& file, Job job, Choices& choices,
               const std::filesystem::path& folder) {
  int64_t bytes = 0;
  for (const GgufTensor& tensor : file.tensors()) {
    bytes += std::ssize(file.data(tensor).bytes().view);
  }
  const bool is_small = bytes <= kSmallModelBytes;
  const CompileOptions options = chosen_options(choices, is_small);
  if (job == Job::kLoad) {
    const ModelProgram program(file, options, ModelProgram::Weights::kUnread);
    return;
  }
  if (job == Job::kPlan) {
    check_message(plan_memory(file, options).shortfall(100'000).value_or(""));
    return;
  }
  if (job == Job::kScan && is_small) {
    gguf::check_finite_weights(file);
    return;
  }
  const CompiledModel compiled = compile_model(file, options);
  std::ranges::for_each(compiled.report, check_message);
  check_module_text(compiled.module.text);
  write_archive(folder / "model.irpa", compiled.module.parameters);
}

void run(std::string_view input) {
  const ScratchFolder folder;
  Choices choices(input.substr(0, kChoiceBytes));
  input.remove_prefix(std::min(kChoiceBytes, input.size()));
  const Job job = choices.among({Job::kCompile, Job::kLoad, Job::kPlan, Job::kScan});
  const std::vector<std::string> paths = write_parts(input, folder.path, choices.below(8) < 7);
  const std::string& named = paths[choices.below(kMostParts) % paths.size()];
  try {
    use_model(GgufFile(named), job, choices, folder.path);
  } catch (const Error& error) {
    const std::string message = error.what();
    check_message(message);
    require(message.starts_with(named + ": "), "an error starts with the path", message);
  }
}

}  // namespace
}  // namespace packlane::fuzzing

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  packlane::fuzzing::run({reinterpret_cast<const char*>(data), size});
  return 0;
}
