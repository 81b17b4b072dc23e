#include <algorithm>
#include <array>

#ifdef __x86_64__
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

#include "backends/builtin_targets.h"
#include "backends/cpu/amx_check.h"
#include "backends/cpu/backend.h"
#include "backends/cpu/formats.h"
#include "backends/cpu/host.h"
#include "backends/cpu/objects.h"
#include "backends/portable.h"
#include "base/text.h"

namespace packlane {
namespace {

constexpr std::string_view kX86Triple = "x86_64-unknown-linux-gnu";
constexpr std::string_view kArmTriple = "aarch64-unknown-linux-gnu";

/// The triple, CPU, features and ABI are LLVM's, and apply to the code that IREE generates.
struct Cpu {
  std::string_view target;
  /// Without one, IREE compiles for the family of the machine that it runs on.
  std::string_view triple;
  std::string_view llvm_cpu;
  std::string_view instruction_set = {};
  /// Whether only the kernels set it apart from the target before it.
  bool needs_kernels = false;
  std::string_view features = {};
  std::string_view abi = {};
  bool has_amx = false;
};

constexpr auto kCpus = std::to_array<Cpu>({
    {"generic", "", "generic"},
    {"x86-64", kX86Triple, "x86-64"},
    {"x86-64-v2", kX86Triple, "x86-64-v2"},
    // It stands before the target that it is slower than, so that `host` is never it.
    {"x86-64-v3-amx-emulated", kX86Triple, "x86-64-v3", "avx2", true, "", "", true},
    {"x86-64-v3", kX86Triple, "x86-64-v3", "avx2"},
    {"x86-64-v4", kX86Triple, "x86-64-v4", "avx512"},
    {"x86-64-v3-vnni", kX86Triple, "x86-64-v3", "avx_vnni", true},
    {"x86-64-v4-vnni", kX86Triple, "x86-64-v4", "avx512_vnni", true},
    {"x86-64-v4-amx", kX86Triple, "x86-64-v4", "avx512_vnni", true, "", "", true},
    {"aarch64", kArmTriple, "generic", "neon"},
    {"aarch64-dotprod", kArmTriple, "generic", "neon_dotprod", true, "+dotprod"},
    {"aarch64-i8mm", kArmTriple, "generic", "neon_i8mm", true, "+dotprod,+i8mm"},
    {.target = "riscv64",
     .triple = "riscv64-unknown-linux-gnu",
     .llvm_cpu = "generic-rv64",
     .features = "+m,+a,+f,+d,+c",
     .abi = "lp64d"},
    {.target = "wasm32",
     .triple = "wasm32-unknown-emscripten",
     .llvm_cpu = "generic",
     .features = "+simd128"},
});

/// For each target of this machine's family, whether its CPU has what that needs.
std::vector<std::pair<std::string_view, bool>> host_levels() {
#ifdef __x86_64__
  // Every CPU with these also has the rest of the level.
  const bool has_v2 = __builtin_cpu_supports("sse4.2") && __builtin_cpu_supports("popcnt");
  const bool has_v3 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") &&
                      __builtin_cpu_supports("bmi2");
  const bool has_v4 = has_v3 && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
  // Not every compiler's __builtin_cpu_supports knows AVX-VNNI.
  std::array<unsigned, 4> leaf = {};
  __get_cpuid_count(7, 1, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
  const bool has_vnni = (leaf[0] & bit_AVXVNNI) != 0;
  const bool has_wide_vnni =
      __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512vbmi");
  return {{"x86-64", true},
          {"x86-64-v2", has_v2},
          {"x86-64-v3-amx-emulated", has_v3},
          {"x86-64-v3", has_v3},
          {"x86-64-v4", has_v4},
          {"x86-64-v3-vnni", has_v3 && has_vnni},
          {"x86-64-v4-vnni", has_v4 && has_wide_vnni},
          {"x86-64-v4-amx", has_v4 && has_wide_vnni && has_working_amx()}};
#elif defined(__aarch64__) && defined(__linux__)
  const bool has_dotprod = (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
  const bool has_i8mm = (getauxval(AT_HWCAP2) & HWCAP2_I8MM) != 0;
  return {{"aarch64", true},
          {"aarch64-dotprod", has_dotprod},
          {"aarch64-i8mm", has_dotprod && has_i8mm}};
#elif defined(__aarch64__)
  return {{"aarch64", true}};
#elif defined(__riscv) && __riscv_xlen == 64
  return {{"riscv64", true}};
#else
  return {};
#endif
}

bool has_kernels(const Cpu& cpu) {
  return has_kernel_objects(cpu.instruction_set);
}

Target cpu_target(const Cpu& cpu) {
  Target target = {.name = std::string(cpu.target),
                   .feed_order = portable_feed_order(),
                   .iree_flags = {"--iree-hal-target-device=local",
                                  "--iree-hal-local-target-device-backends=llvm-cpu"}};
  for (const auto& [flag, value] : {std::pair{"cpu", cpu.llvm_cpu},
                                    {"triple", cpu.triple},
                                    {"cpu-features", cpu.features},
                                    {"abi", cpu.abi}}) {
    if (!value.empty()) {
      target.iree_flags.push_back(text("--iree-llvmcpu-target-", flag, "=", value));
    }
  }
  // The module is still verified as it is read. Doing so after each pass takes a third of the time.
  target.iree_flags.emplace_back("--verify=false");
  if (cpu.target == "wasm32") {
    // Softmax calls fmaxf, which IREE cannot link here. So the code stays an object, for
    // Emscripten.
    target.iree_flags.emplace_back("--iree-llvmcpu-link-static");
    target.iree_flags.emplace_back("--iree-llvmcpu-static-library-output-path=model.o");
  }
  if (has_kernels(cpu)) {
    target.feed_order = tuned_feed_order();
    target.tuned_kernels = true;
    target.instruction_set = cpu.instruction_set;
    target.backend = cpu.has_amx ? &amx_backend() : nullptr;
  }
  return target;
}

}  // namespace

std::vector<Target> cpu_targets() {
  std::vector<Target> targets;
  for (const Cpu& cpu : kCpus) {
    if (!cpu.needs_kernels || has_kernels(cpu)) {
      targets.push_back(cpu_target(cpu));
    }
  }
  return targets;
}

bool is_unbuilt_cpu_target(std::string_view name) {
  return std::ranges::any_of(kCpus, [name](const Cpu& cpu) {
    return cpu.target == name && cpu.needs_kernels && !has_kernels(cpu);
  });
}

bool host_can_run(std::string_view target) {
  return target == "generic" || std::ranges::count(host_levels(), std::pair(target, true)) > 0;
}

}  // namespace packlane
