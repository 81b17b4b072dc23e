// The AMX core, on the stand-in for its instructions and on a CPU that has them.
#include <csignal>

#include "backends/cpu/amx_check.h"
#include "check.h"
#include "kernel_calls.h"
#include "kernels/abi/amx.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

void for_each_amx_format(const std::function<void(const FormatCalls&)>& body) {
  const auto visit = [&body](const KernelLibrary& library) {
    for (const Format* format : all_formats()) {
      const TensorSpec matrix =
          TensorSpec{{1, 256}, format->dtype}.with_tensor_encoding(format->encoding);
      if (kernel_object_for(matrix) && amx_takes(matrix)) {
        const check::Context context(format->name);
        body({*format, library, FormatKernels(matrix, true).prefix, kernels::kAmxSlackBytes});
      }
    }
  };
  for_each_instruction_set(visit, true);
}

Tensor as_bf16(const Tensor& x) {
  return cast(cast(x, DType::kBF16), DType::kF32);
}

TEST(the_amx_core_multiplies_what_bf16_holds_of_each_format) {
  for_each_amx_format([](const FormatCalls& amx) {
    RandomTensors random(1);
    const int64_t block = std::max<int64_t>(32, amx.format.encoding.block_elements());
    const int64_t columns = (256 / block + 1) * block;
    const Product product = {.x = as_bf16(random.floats({21, columns})),
                             .weight = random.weight(amx.format, {43, columns}),
                             .bias = random.floats({43})};
    const Tensor expected = linear(product.x, as_bf16(product.weight), product.bias);
    // The core rounds a tie away from zero, and `cast` rounds it to even.
    CHECK_CLOSE(amx.run_matmul(product, 3), expected.to_floats(), 5e-3 * peak_of(expected));
  });
}

TEST(a_token_has_the_same_bits_in_any_batch_of_the_amx_core) {
  for_each_amx_format([](const FormatCalls& amx) {
    if (amx.format.name != "Q4_1") {
      return;
    }
    RandomTensors random(2);
    const Product whole = {random.floats({150, 320}), random.weight(amx.format, {9, 320})};
    const Tensor y({150, 9}, amx.run_matmul(whole, 2));
    for (const int64_t first : {149, 133, 115}) {
      CHECK_CLOSE(amx.run_matmul({slice(whole.x, 0, first, 150), whole.weight}, 1),
                  slice(y, 0, first, 150).to_floats(), 0);
    }
  });
}

TEST(a_nan_in_the_activations_of_the_amx_core_lives_on) {
  for_each_amx_format([](const FormatCalls& amx) {
    const Tensor all_ones = bitcast(full({1, 256}, INT32_MAX, DType::kI32), DType::kF32);
    CHECK(std::isnan(
        amx.run_matmul({all_ones, RandomTensors(3).weight(amx.format, {1, 256})}, 1)[0]));
  });
}

TEST(the_check_of_the_amx_core_fails_for_a_wrong_result_or_a_crash) {
  const auto visit = [](const KernelLibrary& library) {
    const auto core = [&library](const std::string& prefix) {
      return MatmulCore{
          library.find<kernels::Function<kernels::PrepareRows>>(prefix + "prepare_rows"),
          library.find<kernels::Function<kernels::Matmul>>(prefix + "matmul")};
    };
    const MatmulCore amx = core("q4_0_amx_");
    CHECK(cores_agree(core("q4_0_"), amx));
    CHECK(!cores_agree(core("q4_0_"), core("iq4_nl_amx_")));
    CHECK(!cores_agree(core("q4_0_"), {amx.prepare, [](const kernels::Matmul&, size_t, size_t) {
                                         std::raise(SIGKILL);
                                       }}));
  };
  for_each_instruction_set(visit, true);
}

}  // namespace
}  // namespace packlane::testing
