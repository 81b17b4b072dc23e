#include "kernel_rates.h"

#include <dlfcn.h>

#include "backends/cpu/formats.h"
#include "base/text.h"
#include "kernels/abi/common.h"
#include "kernels/abi/matmul.h"
#include "random_tensors.h"

namespace packlane::bench {
namespace {

constexpr size_t kColumns = 2048;
constexpr size_t kSampleRows = 64;
constexpr size_t kMatmulRows = 2048;
constexpr size_t kMatmulTokens = 512;

/// Starts at a cache line, as a weight in an archive does.
class AlignedBytes {
 public:
  explicit AlignedBytes(size_t size) : lines_(size / sizeof(Line) + 1) {}

  uint8_t* data() { return reinterpret_cast<uint8_t*>(lines_.data()); }

 private:
  struct alignas(64) Line {
    uint8_t bytes[64];
  };

  std::vector<Line> lines_;
};

struct FormatBench {
  template <class Arguments>
  [[nodiscard]] kernels::Function<Arguments>* find() const {
    const std::string name = Arguments::kName;
    void* address = dlsym(library, (prefix + name).c_str());
    if (address == nullptr) {
      fail("the kernel library lacks ", prefix, name);
    }
    return reinterpret_cast<kernels::Function<Arguments>*>(address);
  }

  [[nodiscard]] size_t sample_bytes() const {
    return sample.bytes().view.size() - encoding.trailer_bytes();
  }

  /// The sample again and again, and then its trailer.
  [[nodiscard]] AlignedBytes weight_of(size_t rows) const {
    const auto* source = reinterpret_cast<const uint8_t*>(sample.bytes().view.data());
    AlignedBytes weight(rows / kSampleRows * sample_bytes() + encoding.trailer_bytes());
    uint8_t* next = weight.data();
    for (size_t row = 0; row < rows; row += kSampleRows) {
      next = std::copy_n(source, sample_bytes(), next);
    }
    std::copy_n(source + sample_bytes(), encoding.trailer_bytes(), next);
    return weight;
  }

  [[nodiscard]] double matvec_time(size_t rows) const {
    AlignedBytes weight = weight_of(rows);
    AlignedBytes activations(kernels::prepared_row_bytes(encoding.is_per_element(), kColumns));
    std::vector<float> y(rows);
    find<kernels::PrepareRow>()({input(), activations.data()}, 0, 1);
    auto* matvec = find<kernels::Matvec>();
    const kernels::Matvec call = {product(weight.data(), activations.data(), y.data(), rows)};
    return best_time(threads, [&](size_t thread) { matvec(call, thread, threads); });
  }

  [[nodiscard]] double matmul_time() const {
    AlignedBytes weight = weight_of(kMatmulRows);
    AlignedBytes activations(
        kernels::prepared_rows_bytes(encoding.is_per_element(), kMatmulTokens, kColumns));
    std::vector<float> y(kMatmulTokens * kMatmulRows);
    const kernels::Tokens tokens = {kMatmulTokens, nullptr};
    find<kernels::PrepareRows>()({input(), activations.data(), tokens}, 0, 1);
    auto* matmul = find<kernels::Matmul>();
    const kernels::Matmul call = {product(weight.data(), activations.data(), y.data(), kMatmulRows),
                                  tokens};
    return best_time(threads, [&](size_t thread) { matmul(call, thread, threads); });
  }

  [[nodiscard]] kernels::NormedRows input() const {
    return {x.data(), nullptr, nullptr, 0, kColumns};
  }

  static kernels::Product product(const uint8_t* weight, const void* activations, float* y,
                                  size_t rows) {
    const kernels::ProductOutput output = {
        nullptr, nullptr, nullptr, kernels::Combine::kNone, Activation::kSilu, y, rows};
    return {weight, activations, kColumns, output, kernels::Shares::kEven};
  }

  void* library;
  std::string prefix;
  TensorEncoding encoding;
  TensorData sample;
  std::vector<float> x;
  size_t threads;
};

}  // namespace

std::optional<KernelRates> measure_kernels(const Format& format, const std::string& instruction_set,
                                           const Settings& settings) {
  const TensorSpec spec = {{kSampleRows, kColumns}, format.dtype};
  const auto object = kernel_object_for(spec.with_tensor_encoding(format.encoding));
  if (!object) {
    return std::nullopt;
  }
  const std::string file = "kernels_" + instruction_set + ".so";
  void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) {
    fail("cannot open ", file);
  }
  testing::RandomTensors random(1);
  const BlockOrder order =
      format.encoding.is_per_element() ? BlockOrder::row_major() : tuned_feed_order();
  const FormatBench bench = {.library = library,
                             .prefix = "packlane_" + *object + "_",
                             .encoding = format.encoding,
                             .sample = random.weight(format, spec.shape).data().reordered(order),
                             .x = random.floats({kMatmulTokens, kColumns}).to_floats(),
                             .threads = settings.threads};

  const size_t samples = settings.bytes / bench.sample_bytes() + 1;
  const double time = bench.matvec_time(samples * kSampleRows);
  return KernelRates{static_cast<double>(samples * bench.sample_bytes()) / time / 1e9,
                     2.0 * static_cast<double>(samples * kSampleRows * kColumns) / time / 1e9,
                     2.0 * kMatmulTokens * kMatmulRows * kColumns / bench.matmul_time() / 1e9};
}

}  // namespace packlane::bench
