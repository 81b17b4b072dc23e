#include "backends/gpu/cuda_converters.h"

#include "base/text.h"
#include "hlo/module_writer.h"
#include "kernels/abi/cuda.h"
#include "backends/gpu/cuda_support.h"
#include "tensor/builtin_ops.h"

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
  const std::string path = context.module().link_object(launch.object);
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

}  // namespace

SsaValues convert_cuda(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const bool is_gather = node.op == &kGatherOp;
  const SsaValue& weight = operands[is_gather ? 0 : 1];
  const int64_t rows = weight.spec.shape[0];
  const int64_t columns = weight.spec.shape[1];
  const std::string object = cuda_object_for(weight.spec).value_or("");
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

}  // namespace packlane
