#include <algorithm>
#include <array>
#include <mutex>

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "base/text.h"
#include "kernels/objects.h"
#include "packlane/passes/passes.h"
#include "passes/host.h"
#include "passes/portable.h"
#include "passes/tuned_support.h"

namespace packlane {
namespace {

constexpr std::string_view kGenericTarget = "generic";

struct TunedCpu {
  std::string_view target;
  std::string_view instruction_set;
  /// The CPU for which IREE compiles the ops that have no kernel.
  std::string_view llvm_cpu;
  bool is_present;
  /// What IREE may use beyond that CPU.
  std::string_view llvm_features = {};
};

/// Slowest first.
std::vector<TunedCpu> tuned_cpus() {
#ifdef __x86_64__
  // Every CPU with these also has the rest of the level.
  const bool has_v3 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __builtin_cpu_supports("bmi2");
  // Not every compiler's __builtin_cpu_supports knows AVX-VNNI.
  std::array<unsigned, 4> leaf = {};
  __get_cpuid_count(7, 1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  const bool has_vnni = (leaf[0] & bit_AVXVNNI) != 0;
  const bool has_v4_vnni =
      __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vbmi");
  return {{"x86-64-v3", "avx2", "x86-64-v3", has_v3},
          {"x86-64-v3-vnni", "avx_vnni", "x86-64-v3", has_v3 && has_vnni},
          {"x86-64-v4-vnni", "avx512_vnni", "x86-64-v4", has_v3 && has_v4_vnni}};
#elif defined(__aarch64__) && defined(__linux__)
  const bool has_dotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  const bool has_i8mm = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
  return {{"aarch64-dotprod", "neon_dotprod", "generic", has_dotprod, "+dotprod"},
          {"aarch64-i8mm", "neon_i8mm", "generic", has_dotprod && has_i8mm, "+dotprod,+i8mm"}};
#else
  return {};
#endif
}

Target cpu_target(std::string_view name, std::string_view cpu) {
  return {.name = std::string(name),
          .feed_order = portable_feed_order(),
          .iree_flags = {"--iree-hal-target-device=local",
                         "--iree-hal-local-target-device-backends=llvm-cpu",
                         text("--iree-llvmcpu-target-cpu=", cpu)}};
}

struct TargetRegistry {
  TargetRegistry() {
    const std::vector<kernels::Object> objects = kernels::embedded_objects();
    for (const TunedCpu& cpu : tuned_cpus()) {
      if (std::ranges::count(objects, cpu.instruction_set, &kernels::Object::instruction_set) ==
          0) {
        continue;
      }
      Target& target = targets.emplace_back(cpu_target(cpu.target, cpu.llvm_cpu));
      // Otherwise IREE compiles for the machine that it runs on, which the kernels may not fit.
      target.iree_flags.push_back(text("--iree-llvmcpu-target-triple=", kernels::kObjectTriple));
      if (!cpu.llvm_features.empty()) {
        target.iree_flags.push_back(text("--iree-llvmcpu-target-cpu-features=", cpu.llvm_features));
      }
      target.feed_order = tuned_feed_order();
      target.tuned_kernels = true;
      target.instruction_set = cpu.instruction_set;
      host = cpu.is_present ? cpu.target : host;
    }
  }

  std::string_view host = kGenericTarget;
  std::mutex mutex;
  std::vector<Target> targets = {cpu_target(kGenericTarget, "generic")};
};

TargetRegistry& target_registry() {
  static TargetRegistry registry;
  return registry;
}

}  // namespace

bool host_can_run(std::string_view target) {
  return target == kGenericTarget ||
         std::ranges::any_of(tuned_cpus(), [target](const TunedCpu& cpu) {
           return cpu.target == target && cpu.is_present;
         });
}

void TargetOptimizers::add(Target target) {
  TargetRegistry& registry = target_registry();
  const std::scoped_lock lock(registry.mutex);
  if (target.name == "host" ||
      std::ranges::count(registry.targets, target.name, &Target::name) > 0) {
    fail("there is a target named ", in_quotes(target.name), " already");
  }
  registry.targets.push_back(std::move(target));
}

Target TargetOptimizers::find(std::string_view name) {
  if (name == "host") {
    name = target_registry().host;
  }
  const std::vector<std::string> known = names();
  const auto place = std::ranges::find(known, name);
  if (place == known.end()) {
    fail("unknown target ", in_quotes(name), "; the known ones are host, ", join(known));
  }
  const std::scoped_lock lock(target_registry().mutex);
  return target_registry().targets[place - known.begin()];
}

std::vector<std::string> TargetOptimizers::names() {
  const std::scoped_lock lock(target_registry().mutex);
  std::vector<std::string> names;
  for (const Target& target : target_registry().targets) {
    names.push_back(target.name);
  }
  return names;
}

}  // namespace packlane
