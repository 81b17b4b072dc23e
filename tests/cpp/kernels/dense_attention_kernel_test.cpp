#include "check.h"
#include "kernel_calls.h"
#include "kernels/abi/dense_attention.h"
#include "ops/nn/dense_attention.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

TEST(dense_attention_matches_its_decomposition_past_whole_panels_and_blocks) {
  for_each_instruction_set([](const KernelLibrary& library) {
    RandomTensors random(1);
    const Tensor queries = random.floats({2, 35, 2, 5});
    const Tensor keys = random.floats({2, 67, 2, 5});
    const Tensor values = random.floats({2, 67, 2, 8});
    const Tensor bias = random.floats({1, 2, 35, 67}, -9, 9);
    std::vector<float> y(2 * 35 * 2 * 8);
    library.run(kernels::DenseAttention{floats_at(queries),
                                        floats_at(keys),
                                        floats_at(values),
                                        floats_at(bias),
                                        {0, 35 * 67, 67, 1},
                                        2,
                                        2,
                                        35,
                                        67,
                                        5,
                                        8,
                                        2.5,
                                        y.data()},
                3);
    const Tensor expected =
        apply_op(kDenseAttentionOp, {queries, keys, values, bias}, {{"scale", 2.5}})[0];
    CHECK_CLOSE(y, expected.to_floats(), 1e-4);
  });
}

}  // namespace
}  // namespace packlane::testing
