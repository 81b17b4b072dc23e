// The tuned kernels that work row by row, against the eager ops.
#include "check.h"
#include "kernel_calls.h"
#include "kernels/abi/rows.h"
#include "ops/nn/heads.h"
#include "ops/nn/scale_rows.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

constexpr int64_t kRows = 5;

TEST(columns_are_copied) {
  for_each_instruction_set([](const KernelLibrary& library) {
    const Tensor x = RandomTensors(1).floats({kRows, 30});
    std::vector<float> y(kRows * 19);
    library.run(kernels::CopyColumns{floats_at(x, 11), 30, 19, kRows, y.data()}, 3);
    CHECK_CLOSE(y, slice(x, 1, 11, 30).to_floats(), 0);
  });
}

TEST(each_head_takes_its_own_norm) {
  for_each_instruction_set([](const KernelLibrary& library) {
    RandomTensors random(2);
    const Tensor x = random.floats({kRows, 3 * 20});
    const Tensor weight = random.floats({3, 20});
    std::vector<float> y(kRows * 3 * 20);
    const kernels::NormedRows input = {floats_at(x), floats_at(weight), nullptr, 0.1, 20};
    library.run(kernels::HeadNorm{input, kRows * 3, 3, y.data()}, 2);
    CHECK_CLOSE(y, head_norm(x, weight, 0.1).to_floats(), 1e-5);
  });
}

TEST(rows_are_scaled_whole_by_heads_or_by_elements) {
  for_each_instruction_set([](const KernelLibrary& library) {
    RandomTensors random(3);
    const Tensor x = random.floats({kRows, 60});
    const Tensor factors = random.floats({kRows, 64}, -3, 3);
    for (const size_t count : {1, 3, 60}) {
      std::vector<float> y(kRows * 60);
      library.run(kernels::ScaleRows{floats_at(x),
                                     60,
                                     floats_at(factors, 4),
                                     count,
                                     64,
                                     1,
                                     Activation::kSigmoid,
                                     y.data(),
                                     {kRows, nullptr}},
                  2);
      const RowFactors chosen = {factors, Activation::kSigmoid, 4, static_cast<int64_t>(count)};
      CHECK_CLOSE(y, scale_rows(x, chosen).to_floats(), 1e-5);
    }
  });
}

}  // namespace
}  // namespace packlane::testing
