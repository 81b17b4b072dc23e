#include <algorithm>
#include <cstdlib>
#include <mutex>

#include "backends/builtin_targets.h"
#include "backends/cpu/backend.h"
#include "backends/cpu/host.h"
#include "backends/portable.h"
#include "base/text.h"
#include "packlane/passes/passes.h"

namespace packlane {
namespace {

struct TargetRegistry {
  TargetRegistry() {
    const bool avoids_amx = std::getenv("PACKLANE_NO_AMX") != nullptr;
    for (const Target& target : targets) {
      const bool is_avoided = avoids_amx && target.active_backend().has_prompt_core;
      host = !is_avoided && host_can_run(target.name) ? target.name : host;
    }
#define PACKLANE_ADD(name) std::ranges::move(name##_targets(), std::back_inserter(targets));
    PACKLANE_DEVICE_BACKENDS(PACKLANE_ADD)
#undef PACKLANE_ADD
  }

  /// The caller holds the mutex.
  [[nodiscard]] const Target* find(std::string_view name) const {
    const std::string wanted = spelling(name);
    const auto place = std::ranges::find(targets, wanted == "host" ? host : wanted,
                                         [](const Target& known) { return spelling(known.name); });
    return place == targets.end() ? nullptr : &*place;
  }

  /// The same for "X86_64" and "x86-64".
  static std::string spelling(std::string_view name) {
    std::string plain = lowercase(name);
    std::ranges::replace(plain, '_', '-');
    return plain;
  }

  std::string host;
  std::mutex mutex;
  std::vector<Target> targets = cpu_targets();
};

TargetRegistry& target_registry() {
  static TargetRegistry registry;
  return registry;
}

std::optional<Target> registered_target(std::string_view name) {
  TargetRegistry& registry = target_registry();
  const std::scoped_lock lock(registry.mutex);
  const Target* target = registry.find(name);
  return target != nullptr ? std::optional(*target) : std::nullopt;
}

Target for_chip(Target target, const std::string& chip) {
  if (!target.flags_for_chip) {
    fail("target ", target.name, " takes no chip after a colon");
  }
  if (chip.empty() || chip.front() < 'a' || chip.front() > 'z' ||
      chip.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789_-") != std::string::npos) {
    fail(in_quotes(chip), " is not the name of a chip, as in cuda:sm_89 or rocm:gfx942");
  }
  target.name += ":" + chip;
  target.iree_flags = target.flags_for_chip(chip);
  return is_gpu(target) && target.tuned_kernels ? with_gpu_lowering(target, true) : target;
}

}  // namespace

void refresh_cpu_targets() {
  TargetRegistry& registry = target_registry();
  const std::scoped_lock lock(registry.mutex);
  std::vector<Target> targets = cpu_targets();
  for (Target& other : registry.targets) {
    if (std::ranges::count(targets, other.name, &Target::name) == 0) {
      targets.push_back(std::move(other));
    }
  }
  registry.targets = std::move(targets);
}

const Backend& Target::active_backend() const {
  if (backend != nullptr) {
    return *backend;
  }
  return tuned_kernels ? cpu_backend() : portable_backend();
}

Target Target::tuned() const {
  if (!tuned_kernels && !is_gpu(*this)) {
    fail("target ", name, " has no tuned kernels");
  }
  return tuned_kernels ? *this : with_gpu_lowering(*this, true);
}

Target Target::portable() const {
  if (tuned_kernels && is_gpu(*this)) {
    return with_gpu_lowering(*this, false);
  }
  Target plain = *this;
  if (tuned_kernels) {
    plain.tuned_kernels = false;
    plain.backend = nullptr;
    plain.feed_order = portable_feed_order();
  }
  return plain;
}

void TargetOptimizers::add(Target target) {
  TargetRegistry& registry = target_registry();
  const std::scoped_lock lock(registry.mutex);
  if (registry.find(target.name) != nullptr) {
    fail("there is a target named ", in_quotes(target.name), " already");
  }
  registry.targets.push_back(std::move(target));
}

Target TargetOptimizers::find(std::string_view name) {
  if (const std::optional<Target> target = registered_target(name)) {
    return *target;
  }
  const size_t colon = name.find(':');
  if (const std::optional<Target> family = registered_target(name.substr(0, colon))) {
    return for_chip(*family, lowercase(name.substr(colon + 1)));
  }
  if (is_unbuilt_cpu_target(TargetRegistry::spelling(name))) {
    fail("this build has no kernels for target ", name,
         lowercase(name).starts_with("aarch64")
             ? "; pip install 'packlane[cross]' builds them on demand"
             : "; install Packlane on Linux, on a CPU of that family");
  }
  fail("unknown target ", in_quotes(name), "; the known ones are host, ", join(names()));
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
