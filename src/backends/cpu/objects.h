// Where the kernels' objects come from: the library itself, or for Arm a cross compiler.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace packlane {

struct KernelBuilder {
  std::vector<std::string> instruction_sets;
  /// The objects that it can build for each of them.
  std::vector<std::string> names;
  /// Gives the path of the object.
  std::function<std::string(const std::string& instruction_set, const std::string& name)> build;
};

/// Call it before any compilation. The targets of its instruction sets get their kernels.
void set_kernel_builder(KernelBuilder builder);

bool has_kernel_objects(std::string_view instruction_set);
/// Whether there is an object of this name, such as "q4_k", in the instruction sets that have any.
bool is_kernel_object(std::string_view name);
/// The bytes last as long as the process. Throws if there is no such object.
std::string_view kernel_object(const std::string& instruction_set, const std::string& name);

}  // namespace packlane
