#include <algorithm>
#include <mutex>

#include "base/text.h"
#include "kernels/objects.h"
#include "packlane/passes/passes.h"
#include "passes/host.h"
#include "passes/tuned_support.h"

namespace packlane {
namespace {

constexpr std::string_view kGenericTarget = "generic";
constexpr std::string_view kAvx2Target = "x86-64-v3";

Target cpu_target(std::string_view cpu) {
  return {.name = std::string(cpu),
          .feed_order = BlockOrder::row_major(),
          .iree_flags = {"--iree-hal-target-device=local",
                         "--iree-hal-local-target-device-backends=llvm-cpu",
                         text("--iree-llvmcpu-target-cpu=", cpu)}};
}

struct TargetRegistry {
  TargetRegistry() {
    if (!kernels::embedded_objects().empty()) {
      Target& avx2 = targets.emplace_back(cpu_target(kAvx2Target));
      avx2.feed_order = tuned_feed_order();
      avx2.tuned_kernels = true;
    }
  }

  std::mutex mutex;
  std::vector<Target> targets = {cpu_target(kGenericTarget)};
};

TargetRegistry& target_registry() {
  static TargetRegistry registry;
  return registry;
}

}  // namespace

bool host_can_run(std::string_view target) {
#ifdef __x86_64__
  // Every CPU with these also has the rest of the level.
  if (target == kAvx2Target) {
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
           __builtin_cpu_supports("bmi2");
  }
#endif
  return target == kGenericTarget;
}

Target Target::portable() const {
  Target plain = *this;
  if (tuned_kernels) {
    plain.tuned_kernels = false;
    plain.feed_order = BlockOrder::row_major();
  }
  return plain;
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
    const bool is_tuned = !kernels::embedded_objects().empty() && host_can_run(kAvx2Target);
    name = is_tuned ? kAvx2Target : kGenericTarget;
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
