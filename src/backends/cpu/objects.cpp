#include "backends/cpu/objects.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "backends/builtin_targets.h"
#include "base/files.h"
#include "base/text.h"
#include "kernels/abi/objects.h"

namespace packlane {
namespace {

/// It is never destroyed, as it may hold a function of an interpreter that has ended by then.
KernelBuilder& kernel_builder() {
  static auto* builder = new KernelBuilder();
  return *builder;
}

}  // namespace

void set_kernel_builder(KernelBuilder builder) {
  kernel_builder() = std::move(builder);
  refresh_cpu_targets();
}

bool has_kernel_objects(std::string_view instruction_set) {
  return std::ranges::count(kernels::embedded_objects(), instruction_set,
                            &kernels::Object::instruction_set) > 0 ||
         std::ranges::count(kernel_builder().instruction_sets, instruction_set) > 0;
}

bool is_kernel_object(std::string_view name) {
  return std::ranges::count(kernels::embedded_objects(), name, &kernels::Object::name) > 0 ||
         std::ranges::count(kernel_builder().names, name) > 0;
}

std::string_view kernel_object(const std::string& instruction_set, const std::string& name) {
  for (const kernels::Object& object : kernels::embedded_objects()) {
    if (object.instruction_set == instruction_set && object.name == name) {
      return object.bytes;
    }
  }
  if (std::ranges::count(kernel_builder().instruction_sets, instruction_set) == 0) {
    fail("this build of Packlane has no ", name, " kernels for ", in_quotes(instruction_set));
  }
  static std::mutex mutex;
  static std::map<std::pair<std::string, std::string>, std::string> built;
  const std::scoped_lock lock(mutex);
  const std::pair key(instruction_set, name);
  if (!built.contains(key)) {
    built.emplace(key, read_file(kernel_builder().build(instruction_set, name)));
  }
  return built.at(key);
}

}  // namespace packlane
