#include <charconv>

#include "backends/builtin_targets.h"
#include "backends/cpu/formats.h"
#include "backends/gpu/cuda.h"
#include "backends/portable.h"
#include "base/text.h"
#include "kernels/abi/cuda.h"
#include "kernels/abi/objects.h"

namespace packlane {
namespace {

using IreeFlags = std::vector<std::string>;

/// IREE's default profile lacks the 8- and 16-bit types of packed weights and of the KV cache, and
/// its others fix the size of a subgroup. This one has Vulkan's least limits and no subgroup ops.
///
/// Where IREE cannot vectorize an op, it gives a workgroup the threads of one subgroup, and passes
/// values among them through memory without a barrier. A subgroup of one thread cannot race.
constexpr std::string_view kAnyVulkanDevice =
    R"(#hal.device.target<"vulkan", [#hal.executable.target<"vulkan-spirv", "vulkan-spirv-fb", )"
    R"({iree_codegen.target_info = #iree_gpu.target<arch = "", features = "spirv:v1.6,cap:Shader", )"
    "wgp = <compute = fp32|fp16|int32|int16|int8, storage = b32|b16|b8, subgroup = none, "
    "subgroup_size_choices = [1], max_workgroup_sizes = [128, 128, 64], "
    "max_thread_count_per_workgroup = 128, max_workgroup_memory_bytes = 16384, "
    "max_workgroup_counts = [65535, 65535, 65535]>>}>]>";

IreeFlags device_flags(std::string_view device) {
  return {text("--iree-hal-target-device=", device),
          // Weights are copied to the GPU's own memory, instead of being read over the bus.
          "--iree-stream-resource-memory-model=discrete"};
}

IreeFlags vulkan_flags(std::string_view chip) {
  IreeFlags flags = device_flags(chip.empty() ? kAnyVulkanDevice : "vulkan");
  // Replayed command buffers can keep an earlier call's buffers, and then give wrong results.
  flags.emplace_back("--iree-hal-indirect-command-buffers=false");
  // What every device allows for the range and the start of a storage buffer.
  flags.emplace_back("--iree-stream-resource-max-allocation-size=134217728");
  flags.emplace_back("--iree-stream-resource-min-offset-alignment=256");
  if (!chip.empty()) {
    flags.push_back(text("--iree-vulkan-target=", chip));
  }
  return flags;
}

IreeFlags cuda_flags(std::string_view chip) {
  IreeFlags flags = device_flags("cuda");
  // The driver compiles PTX for any later GPU.
  flags.push_back(text("--iree-cuda-target=", chip.empty() ? "sm_60" : chip));
  return flags;
}

IreeFlags rocm_flags(std::string_view chip) {
  IreeFlags flags = device_flags("hip");
  flags.push_back(text("--iree-rocm-target=", chip.empty() ? "gfx1100" : chip));
  return flags;
}

/// Compiled to SPIR-V, a batch's product in the portable feed order is wrong from its second row.
BlockOrder spirv_feed_order() {
  return BlockOrder::row_major();
}

Target gpu_target(const std::string& name, BlockOrder order,
                  IreeFlags (*flags_for)(std::string_view)) {
  return {.name = name,
          .feed_order = order,
          .iree_flags = flags_for(""),
          .device = name,
          .flags_for_chip = flags_for};
}

/// Of a name such as "cuda:sm_75".
std::optional<int> cuda_architecture(std::string_view name) {
  constexpr std::string_view kPrefix = "cuda:sm_";
  int architecture = 0;
  if (name.starts_with(kPrefix)) {
    std::from_chars(name.begin() + kPrefix.size(), name.end(), architecture);
  }
  return architecture > 0 ? std::optional(architecture) : std::nullopt;
}

}  // namespace

std::vector<Target> gpu_targets() {
  const Target metal = {
      .name = "metal",
      .feed_order = spirv_feed_order(),
      // The module then holds source, which needs none of Apple's tools until it is loaded.
      .iree_flags = {"--iree-hal-target-device=metal", "--iree-metal-compile-to-metallib=false"},
      .device = "metal"};
  return {gpu_target("vulkan", spirv_feed_order(), vulkan_flags),
          gpu_target("cuda", portable_feed_order(), cuda_flags),
          gpu_target("rocm", portable_feed_order(), rocm_flags), metal};
}

Target Target::tuned() const {
  namespace cuda = kernels::cuda;
  if (tuned_kernels) {
    return *this;
  }
  if (device != "cuda") {
    fail("target ", name, " has no tuned kernels");
  }
  if (!kernels::has_objects(cuda::kInstructionSet)) {
    fail("this build has no CUDA kernels; install the CUDA toolkit, and then Packlane again");
  }
  if (cuda_architecture(name).value_or(cuda::kArchitecture) < cuda::kArchitecture) {
    fail("the tuned kernels need ", cuda::kInstructionSet, " or later, not ", name);
  }
  Target target = *this;
  target.tuned_kernels = true;
  target.backend = &cuda_backend();
  target.feed_order = tuned_feed_order();
  target.instruction_set = cuda::kInstructionSet;
  return target;
}

}  // namespace packlane
