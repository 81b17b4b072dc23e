#include "backends/gpu/profile.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace packlane::gpu {
namespace {

constexpr int64_t kKiB = 1 << 10;
constexpr int64_t kMiB = 1 << 20;

constexpr auto kProfiles = std::to_array<Profile>({
    // These are the limits of Android's 2022 baseline.
    {"vulkan", Codegen::kSpirv, 128, 16 * kKiB, 1, ByteDot::kNone, 128 * kMiB},
    // Intel's GPUs and lavapipe have the smallest subgroups.
    {"vulkan_desktop", Codegen::kSpirv, 256, 32 * kKiB, 8, ByteDot::kSpirv, 1024 * kMiB},
    {"metal", Codegen::kSpirv, 256, 32 * kKiB, 32, ByteDot::kNone, 1024 * kMiB},
    {"cuda", Codegen::kLlvm, 256, 48 * kKiB, 32, ByteDot::kNone, 2048 * kMiB},
    {"cuda_dp4a", Codegen::kLlvm, 256, 48 * kKiB, 32, ByteDot::kNvidia, 2048 * kMiB},
    {"rocm", Codegen::kLlvm, 256, 48 * kKiB, 32, ByteDot::kNone, 2048 * kMiB},
    {"rocm_sdot4", Codegen::kLlvm, 256, 48 * kKiB, 32, ByteDot::kAmd, 2048 * kMiB},
    {"rocm_sudot4", Codegen::kLlvm, 256, 48 * kKiB, 32, ByteDot::kAmdMixedSigns, 2048 * kMiB},
});

bool starts_with_any(std::string_view chip, std::initializer_list<std::string_view> prefixes) {
  return std::ranges::any_of(prefixes, [chip](auto prefix) { return chip.starts_with(prefix); });
}

}  // namespace

const Profile& profile_for(std::string_view device, std::string_view chip) {
  if (device == "vulkan" && chip == "desktop") {
    return find_profile("vulkan_desktop");
  }
  if (device == "cuda" && chip != "sm_60" && chip != "pascal") {
    return find_profile("cuda_dp4a");
  }
  if (device == "rocm" && (chip.empty() || starts_with_any(chip, {"gfx11", "gfx120"}))) {
    return find_profile("rocm_sudot4");
  }
  if (device == "rocm" && starts_with_any(chip, {"gfx908", "gfx90a", "gfx94", "gfx95", "gfx103"})) {
    return find_profile("rocm_sdot4");
  }
  return find_profile(device);
}

const Profile& find_profile(std::string_view name) {
  const auto* profile = std::ranges::find(kProfiles, name, &Profile::name);
  if (profile == kProfiles.end()) {
    fail("there are no GPU kernels for the instruction set ", in_quotes(name));
  }
  return *profile;
}

}  // namespace packlane::gpu
