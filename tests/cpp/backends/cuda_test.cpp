// The CUDA kernels' source, run on the CPU thread by thread, against the eager reference.
#include <limits>

#include "../cuda_on_host/threads.h"
#include "base/text.h"
#include "check.h"
#include "kernel_calls.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

namespace cuda = kernels::cuda;

constexpr size_t kMargin = 64;

class CudaKernels {
 public:
  explicit CudaKernels(const Format& format) : prefix_(lowercase(format.name) + "_") {}

  [[nodiscard]] std::vector<float> multiply(const Tensor& x, const Tensor& weight) const {
    const auto tokens = static_cast<uint32_t>(x.size(0));
    const auto rows = static_cast<uint32_t>(weight.size(0));
    const auto columns = static_cast<uint32_t>(weight.size(1));
    const std::vector<float> values = x.to_floats();
    std::vector<cuda::RoundedGroup> rounded(values.size() / kernels::kGroupSize);
    launch<cuda::Round>("round", cuda::round_grid(rounded.size()), values.data(), rounded.data(),
                        static_cast<uint32_t>(rounded.size()));
    const TensorData tiles = weight.data().reordered(tuned_feed_order());
    return result(size_t{tokens} * rows, [&](float* y) {
      launch<cuda::Product>(prefix_ + (tokens == 1 ? "matvec" : "matmul"),
                            cuda::product_grid(rows, tokens), first_byte(tiles), rounded.data(), y,
                            rows, columns, tokens);
    });
  }

  [[nodiscard]] std::vector<float> gather(const Tensor& table,
                                          const std::vector<int32_t>& ids) const {
    const TensorData tiles = table.data().reordered(tuned_feed_order());
    return result(ids.size() * table.size(1), [&](float* y) {
      launch<cuda::Gather>(prefix_ + "gather", cuda::gather_grid(ids.size()), first_byte(tiles),
                           ids.data(), y, static_cast<uint32_t>(table.size(0)),
                           static_cast<uint32_t>(table.size(1)));
    });
  }

 private:
  template <class Kernel, class... Arguments>
  void launch(const std::string& name, cuda::Grid grid, Arguments... arguments) const {
    auto* kernel = library_.find<Kernel>(name);
    library_.find<decltype(packlane_launch)>("launch")(grid, [&] { kernel(arguments...); });
  }

  static std::vector<float> result(size_t size, const std::function<void(float*)>& write) {
    std::vector<float> y(size + kMargin, kUntouched);
    write(y.data());
    CHECK(std::ranges::all_of(std::span(y).last(kMargin), [](float v) { return v == kUntouched; }));
    y.resize(size);
    return y;
  }

  static const uint8_t* first_byte(const TensorData& data) {
    return reinterpret_cast<const uint8_t*>(data.bytes().view.data());
  }

  KernelLibrary library_{"cuda_on_host"};
  std::string prefix_;
};

void for_each_cuda_format(const std::function<void(const Format&, RandomTensors&)>& body) {
  for (const char* name :
       {"Q8_0", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q2_K", "Q3_K", "Q4_K", "Q5_K", "Q6_K"}) {
    const check::Context context(name);
    RandomTensors random(5);
    body(find_format(name), random);
  }
}

/// What the eager ops make of rounding each 32 values to 8 bits.
Tensor rounded_to_bytes(const Tensor& x) {
  const Tensor groups = reshape(x, {-1, kernels::kGroupSize});
  const Tensor peaks = reshape(reduce_max(abs(groups), {1}), {-1, 1});
  return reshape(floor(groups * (127.0 / peaks) + 0.5) * peaks / 127.0, x.shape());
}

TEST(cuda_products_match_the_reference_on_ragged_shapes) {
  for_each_cuda_format([](const Format& format, RandomTensors& random) {
    const int64_t block = format.encoding.block_elements();
    // Fewer groups than a block has slices, and then more.
    for (const auto& [tokens, rows, columns] :
         {std::array<int64_t, 3>{1, 3, block}, {1, 17, 768}, {2, 8, block}, {9, 11, 768}}) {
      const check::Context context(text(tokens, " tokens and ", rows, " rows"));
      const Tensor x = random.floats({tokens, columns});
      const Tensor weight = random.weight(format, {rows, columns});
      const Tensor expected = linear(rounded_to_bytes(x), weight);
      CHECK_CLOSE(CudaKernels(format).multiply(x, weight), expected.to_floats(),
                  2e-5 * (1 + peak_of(expected)));
    }
  });
}

TEST(cuda_gather_matches_the_reference_and_clamps_ids) {
  for_each_cuda_format([](const Format& format, RandomTensors& random) {
    const Tensor table = random.weight(format, {13, 768});
    const std::vector<int32_t> ids = {12, 0, 7, 8, -1, 13};
    const Tensor expected = gather(table, Tensor({6}, ids));
    CHECK_CLOSE(CudaKernels(format).gather(table, ids), expected.to_floats(), 1e-5);
  });
}

TEST(cuda_rounding_keeps_zeros_and_passes_a_nan_on) {
  const Format& format = find_format("Q4_0");
  const Tensor weight = RandomTensors(6).weight(format, {1, 32});
  std::vector<float> x(64);
  x[40] = std::numeric_limits<float>::quiet_NaN();
  const std::vector<float> y = CudaKernels(format).multiply(Tensor({2, 32}, x), weight);
  CHECK_EQ(y[0], 0);
  CHECK(std::isnan(y[1]));
}

}  // namespace
}  // namespace packlane::testing
