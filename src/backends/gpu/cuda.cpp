#include "backends/gpu/cuda.h"

#include "backends/cpu/formats.h"
#include "backends/kernel_objects.h"
#include "kernels/abi/cuda.h"
#include "ops/nn/fused_linear.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

struct CudaLaunch {
  std::string object;
  std::string kernel;
  kernels::cuda::Grid grid;
  SsaValues operands;
  TensorSpec result;
  std::vector<int64_t> constants;
};

std::string cuda_executable(const std::string& name, const CudaLaunch& launch,
                            const std::string& path) {
  std::vector<std::string_view> bindings(launch.operands.size(),
                                         "#hal.pipeline.binding<storage_buffer, ReadOnly>");
  bindings.emplace_back("#hal.pipeline.binding<storage_buffer>");
  return text(
      "  hal.executable.source private @", name, " <objects = <{\n",
      R"(      #hal.executable.target<"cuda", "cuda-nvptx-fb"> = )",
      "[#hal.executable.object<{path = ", mlir_string(path), "}>]}>> {\n",
      "    hal.executable.export public @", launch.kernel, " ordinal(0)\n",
      "        layout(#hal.pipeline.layout<constants = ", launch.constants.size(), ", bindings = [",
      join(bindings), "]>)\n",
      "        count(%device: !hal.device, %x: index, %y: index) -> (index, index, index) {\n",
      "      %one = arith.constant 1 : index\n",
      "      hal.return %x, %y, %one : index, index, index\n", "    } <workgroup_size = [",
      kernels::cuda::kBlockThreads, " : index, 1 : index, 1 : index]>\n  }\n");
}

SsaValue emit_launch(ConversionContext& context, const CudaLaunch& launch) {
  const std::string path = link_kernel_object(context, launch.object, ".ptx");
  const std::string executable = context.module().symbol_for(
      launch.kernel, "packlane_cuda",
      [&](const std::string& name) { return cuda_executable(name, launch, path); });
  const auto constant = [&context](auto value, std::string_view type) {
    return context.emit(text("arith.constant ", value, " : ", type), {TensorSpec{}})[0];
  };
  const SsaValues grid = {constant(launch.grid.x, "index"), constant(launch.grid.y, "index")};
  SsaValues arguments;
  std::vector<std::string> types;
  for (const int64_t value : launch.constants) {
    arguments.push_back(constant(value, "i32"));
    types.emplace_back("i32");
  }
  for (const SsaValue& operand : launch.operands) {
    arguments.push_back(operand);
    types.push_back(context.type_of(operand.spec));
  }
  return context.emit(
      text("flow.dispatch @", executable, "::@", launch.kernel, "[", mlir_operands(grid), "](",
           mlir_operands(arguments), ") : (", join(types), ") -> ", context.type_of(launch.result)),
      {launch.result})[0];
}

/// Products of the same activations each ask for this, and IREE keeps one.
SsaValue emit_rounding(ConversionContext& context, const SsaValue& x) {
  const int64_t groups = element_count(x.spec.shape) / int64_t{kernels::kGroupSize};
  const int64_t bytes = groups * int64_t{sizeof(kernels::cuda::RoundedGroup)};
  return emit_launch(context, {.object = "round",
                               .kernel = "packlane_round",
                               .grid = kernels::cuda::round_grid(groups),
                               .operands = {x},
                               .result = {{bytes}, DType::kI8},
                               .constants = {groups}});
}

SsaValues emit_cuda_product(ConversionContext& context, const Node& node,
                            const SsaValues& operands) {
  const bool is_gather = node.op == &kGatherOp;
  const SsaValue& weight = operands[is_gather ? 0 : 1];
  const int64_t rows = weight.spec.shape[0];
  const int64_t columns = weight.spec.shape[1];
  const std::string object = FormatKernels(weight.spec).object;
  if (is_gather) {
    const SsaValue& ids = operands[1];
    return {emit_launch(context, {.object = object,
                                  .kernel = text("packlane_", object, "_gather"),
                                  .grid = kernels::cuda::gather_grid(element_count(ids.spec.shape)),
                                  .operands = {weight, ids},
                                  .result = node.outputs[0],
                                  .constants = {rows, columns}})};
  }
  const int64_t tokens = element_count(operands[0].spec.shape) / columns;
  return {emit_launch(context,
                      {.object = object,
                       .kernel = text("packlane_", object, tokens == 1 ? "_matvec" : "_matmul"),
                       .grid = kernels::cuda::product_grid(rows, tokens),
                       .operands = {weight, emit_rounding(context, operands[0])},
                       .result = node.outputs[0],
                       .constants = {rows, columns, tokens}})};
}

std::optional<Obstacle> cuda_obstacle(const TensorSpecs& operands, size_t index) {
  const TensorSpec& matrix = operands[index];
  const std::optional<std::string> name = kernel_object_for(matrix);
  if (name && matrix.rank() == 2 && matrix.stored_order() == tuned_feed_order() &&
      kernels::find_object(kernels::cuda::kInstructionSet, *name)) {
    return std::nullopt;
  }
  return Obstacle{index, matrix.is_packed()
                             ? text("no CUDA kernel takes this ", storage_name(matrix), " weight")
                             : ""};
}

std::optional<Obstacle> cuda_linear_obstacle(const TensorSpecs& operands,
                                             const Attributes& attributes) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (auto obstacle = cuda_obstacle(operands, i);
        obstacle && has_role(attributes, i, {"weight"})) {
      return obstacle;
    }
  }
  return std::nullopt;
}

}  // namespace

const Backend& cuda_backend() {
  // A fused product keeps its decomposition, in which the matmul has a kernel.
  static const Backend kBackend = {
      .kernels = {{.op = &kLinearOp,
                   .obstacle = cuda_linear_obstacle,
                   .tolerance = kRoundedActivationsTolerance},
                  {.op = &kGatedLinearOp,
                   .obstacle = cuda_linear_obstacle,
                   .tolerance = kRoundedActivationsTolerance},
                  {.op = &kMatmulOp,
                   .emit = emit_cuda_product,
                   .obstacle =
                       [](const TensorSpecs& operands, const Attributes& attributes) {
                         return attributes.flag("transposed") ? cuda_obstacle(operands, 1)
                                                              : Obstacle{};
                       },
                   .tolerance = kRoundedActivationsTolerance},
                  {.op = &kGatherOp,
                   .emit = emit_cuda_product,
                   .obstacle = [](const TensorSpecs& operands,
                                  const Attributes&) { return cuda_obstacle(operands, 0); }}},
      .caveat = "the CUDA kernels have never run on a GPU; check them with `packlane verify`"};
  return kBackend;
}

}  // namespace packlane
