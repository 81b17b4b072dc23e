#include "comparison.h"
#include "graph_queries.h"
#include "ops/primitive/loops.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

/// Takes a decay, a row and the running sum. Gives the new sum as both output and carried value.
const Op kDecayingSumOp = {
    .name = "decaying_sum",
    .infer = [](const TensorSpecs& operands,
                const Attributes&) { return TensorSpecs(2, {operands[2].shape, DType::kF32}); },
    .decompose =
        [](const Tensors& operands, const Attributes&) {
          return Tensors(2, operands[2] * operands[0] + operands[1]);
        },
};

Tensor sums_and_last(const Tensors& in) {
  return concat(scan(kDecayingSumOp, {}, {full({}, 0.5)}, {in[0]}, {in[1]}, reshape(in[2], {})), 0);
}

Tensor count_of(int32_t rows) {
  return {{1}, std::vector{rows}};
}

TEST(a_scan_carries_its_value_through_the_valid_rows) {
  const Tensor rows({3, 1}, std::vector<float>{1, 2, 4});
  const Tensor start = full({1, 1}, 8);
  CHECK_CLOSE(sums_and_last({rows, start, count_of(9)}).to_floats(), {5, 4.5, 6.25, 6.25}, 0);
  CHECK_CLOSE(sums_and_last({rows, start, count_of(2)}).to_floats(), {5, 4.5, 0, 4.5}, 0);
  CHECK_CLOSE(sums_and_last({rows, start, count_of(0)}).to_floats(), {0, 0, 0, 8}, 0);
}

TEST(a_scan_compiles_to_one_loop) {
  RandomTensors random(1);
  Comparison cases;
  cases.add("scan", {random.floats({40, 5}), random.floats({1, 5}), count_of(33)}, sums_and_last);
  const Target target = TargetOptimizers::find("generic");
  const StableHloModule module = module_of(cases.graph(), target);
  CHECK_EQ(occurrences(module.text, "stablehlo.while"), 1);
  cases.check(module, target);
}

}  // namespace
}  // namespace packlane::testing
