#include <algorithm>
#include <array>

#include "backends/builtin_targets.h"
#include "backends/gpu/backend.h"
#include "backends/portable.h"
#include "base/text.h"

namespace packlane {
namespace {

using IreeFlags = std::vector<std::string>;

constexpr std::array<std::string_view, 4> kGpuDevices = {"vulkan", "cuda", "rocm", "metal"};

/// IREE's own profiles fix the size of a subgroup. Where IREE cannot vectorize an op, it gives a
/// workgroup the threads of one subgroup, and passes values among them through memory without a
/// barrier. A subgroup of one thread cannot race.
std::string vulkan_device(const gpu::Profile& profile, bool is_tuned) {
  const bool is_desktop = profile.subgroup > 1;
  return text(
      R"(#hal.device.target<"vulkan", [#hal.executable.target<"vulkan-spirv", "vulkan-spirv-fb", )",
      R"({iree_codegen.target_info = #iree_gpu.target<arch = "", features = "spirv:v1.)",
      is_tuned && !is_desktop ? 3 : 6, R"(,cap:Shader", wgp = <compute = fp32|int32)",
      // The portable lowering needs the types of packed weights and of the KV cache.
      is_tuned ? ", storage = b32" : "|fp16|int16|int8, storage = b32|b16|b8",
      ", subgroup = ", is_tuned && is_desktop ? "shuffle, dot = dp4xi8toi32" : "none",
      ", subgroup_size_choices = [1], max_workgroup_sizes = [", profile.threads, ", ",
      profile.threads, ", 64], max_thread_count_per_workgroup = ", profile.threads,
      ", max_workgroup_memory_bytes = ", profile.shared_bytes,
      ", max_workgroup_counts = [65535, 65535, 65535]>>}>]>");
}

IreeFlags device_flags(std::string_view device) {
  return {text("--iree-hal-target-device=", device),
          // Weights are copied to the GPU's own memory, instead of being read over the bus.
          "--iree-stream-resource-memory-model=discrete"};
}

IreeFlags vulkan_flags(std::string_view chip, bool is_tuned) {
  const gpu::Profile& profile = gpu::profile_for("vulkan", chip);
  const bool is_irees_chip = !chip.empty() && chip != "desktop";
  IreeFlags flags = device_flags(is_irees_chip ? "vulkan" : vulkan_device(profile, is_tuned));
  // Replayed command buffers can keep an earlier call's buffers, and then give wrong results.
  flags.emplace_back("--iree-hal-indirect-command-buffers=false");
  flags.push_back(text("--iree-stream-resource-max-allocation-size=", profile.binding_bytes));
  // Every device lets a storage buffer start at such an offset.
  flags.emplace_back("--iree-stream-resource-min-offset-alignment=256");
  if (is_irees_chip) {
    flags.push_back(text("--iree-vulkan-target=", chip));
  }
  return flags;
}

IreeFlags gpu_flags(std::string_view device, std::string_view chip, bool is_tuned) {
  if (device == "vulkan") {
    return vulkan_flags(chip, is_tuned);
  }
  if (device == "metal") {
    // The module then holds source, which needs none of Apple's tools until it is loaded.
    return {"--iree-hal-target-device=metal", "--iree-metal-compile-to-metallib=false"};
  }
  IreeFlags flags = device_flags(device == "rocm" ? "hip" : device);
  // NVIDIA's driver compiles PTX for any later GPU.
  const std::string_view usual_chip = device == "rocm" ? "gfx1100" : is_tuned ? "sm_61" : "sm_60";
  flags.push_back(text("--iree-", device, "-target=", chip.empty() ? usual_chip : chip));
  return flags;
}

}  // namespace

bool is_gpu(const Target& target) {
  return std::ranges::count(kGpuDevices, target.device) > 0;
}

Target with_gpu_lowering(Target target, bool is_tuned) {
  const size_t colon = target.name.find(':');
  const std::string chip = colon == std::string::npos ? "" : target.name.substr(colon + 1);
  const gpu::Profile& profile = gpu::profile_for(target.device, chip);
  target.tuned_kernels = is_tuned;
  target.instruction_set = profile.name;
  target.backend = is_tuned ? &gpu::backend_for(profile) : nullptr;
  target.iree_flags = gpu_flags(target.device, chip, is_tuned);
  // The module is still verified as it is read. Doing so after each pass takes a third of the time.
  target.iree_flags.emplace_back("--verify=false");
  if (target.device != "metal") {
    target.flags_for_chip = [device = target.device, is_tuned](std::string_view named) {
      return gpu_flags(device, named, is_tuned);
    };
  }
  // Compiled to SPIR-V, a batch's product in the portable feed order is wrong from its second row.
  const bool is_spirv = profile.codegen == gpu::Codegen::kSpirv;
  target.feed_order = is_tuned   ? gpu::feed_order()
                      : is_spirv ? BlockOrder::row_major()
                                 : portable_feed_order();
  return target;
}

std::vector<Target> gpu_targets() {
  std::vector<Target> targets;
  targets.reserve(kGpuDevices.size());
  for (const std::string_view device : kGpuDevices) {
    targets.push_back(
        with_gpu_lowering({.name = std::string(device), .device = std::string(device)}, true));
  }
  return targets;
}

}  // namespace packlane
