#include "backends/cpu/amx_check.h"

#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <cmath>
#include <random>

#include "backends/cpu/formats.h"
#include "kernels/abi/amx.h"
#include "packlane/tensor/format.h"
#include "packlane/tensor/ops.h"

#ifdef PACKLANE_LINKS_AMX
#include <cpuid.h>
#include <sys/syscall.h>

extern "C" {
packlane::kernels::Function<packlane::kernels::PrepareRows> packlane_q4_0_prepare_rows;
packlane::kernels::Function<packlane::kernels::PrepareRows> packlane_q4_0_amx_prepare_rows;
packlane::kernels::Function<packlane::kernels::Matmul> packlane_q4_0_matmul;
packlane::kernels::Function<packlane::kernels::Matmul> packlane_q4_0_amx_matmul;
}
#endif

namespace packlane {
namespace {

/// A product whose sizes leave a part of every tile, panel and stretch. It allocates only when
/// made.
class TrialProduct {
 public:
  bool agrees(const MatmulCore& trusted, const MatmulCore& tried) {
    run(trusted, expected_);
    run(tried, found_);
    double error = 0;
    double size = 0;
    for (size_t i = 0; i < expected_.size(); ++i) {
      error += std::pow(found_[i] - expected_[i], 2);
      size += std::pow(expected_[i], 2);
    }
    // Rounding the activations to 8 bits gives about 0.005.
    return std::sqrt(error / size) < 0.02;
  }

 private:
  static constexpr size_t kTokens = 37;
  static constexpr size_t kRows = 43;
  static constexpr size_t kColumns = 352;

  static std::vector<float> noise(size_t count) {
    std::mt19937 random(count);
    std::vector<float> values(count);
    for (float& value : values) {
      value = std::uniform_real_distribution<float>(-1, 1)(random);
    }
    return values;
  }

  void run(const MatmulCore& core, std::vector<float>& y) {
    const kernels::Tokens tokens = {kTokens, nullptr};
    core.prepare({{.x = x_.data(), .columns = kColumns}, activations_.data(), tokens}, 0, 1);
    const auto* weight = reinterpret_cast<const uint8_t*>(weight_.bytes().view.data());
    core.multiply({{weight, activations_.data(), kColumns, {.y = y.data(), .rows = kRows}}, tokens},
                  0, 1);
  }

  std::vector<float> x_ = noise(kTokens * kColumns);
  TensorData weight_ =
      quantize(Tensor({kRows, kColumns}, noise(kRows* kColumns)), find_format("Q4_0"))
          .data()
          .reordered(tuned_feed_order());
  std::vector<uint8_t> activations_ = std::vector<uint8_t>(
      kernels::prepared_rows_bytes(false, kTokens, kColumns) + kernels::kAmxSlackBytes);
  std::vector<float> expected_ = std::vector<float>(kTokens * kRows);
  std::vector<float> found_ = expected_;
};

}  // namespace

bool cores_agree(const MatmulCore& trusted, const MatmulCore& tried) {
  TrialProduct product;
  const pid_t child = fork();
  if (child == 0) {
    _exit(product.agrees(trusted, tried) ? 0 : 1);
  }
  int status = -1;
  while (child > 0 && waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status == 0;
}

bool has_working_amx() {
#ifdef PACKLANE_LINKS_AMX
  static const bool kWorks = [] {
    constexpr unsigned kBf16AndTiles = 1U << 22 | 1U << 24;
    constexpr int kRequestPermission = 0x1023;
    constexpr int kTileData = 18;
    std::array<unsigned, 4> leaf = {};
    __get_cpuid_count(7, 0, leaf.data(), &leaf[1], &leaf[2], &leaf[3]);
    return (leaf[3] & kBf16AndTiles) == kBf16AndTiles &&
           syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0 &&
           cores_agree({packlane_q4_0_prepare_rows, packlane_q4_0_matmul},
                       {packlane_q4_0_amx_prepare_rows, packlane_q4_0_amx_matmul});
  }();
  return kWorks;
#else
  return false;
#endif
}

}  // namespace packlane
