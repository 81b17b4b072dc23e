// Decoding rows of a matrix: those that ids pick, or all.
#include "backends/gpu/kernels/matrix.h"
#include "backends/gpu/kernels/products.h"
#include "base/arithmetic.h"
#include "packlane/graph/graph.h"
#include "tensor/builtin_ops.h"

namespace packlane::gpu {
namespace {

/// A thread decodes one group. Each window of a large table has a launch of its own.
SsaValues emit_gather(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const SsaValue& table = operands[0];
  const int64_t columns = table.spec.shape.back();
  const int64_t rows = element_count(table.spec.shape) / columns;
  const int64_t count = element_count(node.outputs[0].shape) / columns;
  const int64_t step = rows_in_a_window(profile_of(context), table.spec);
  SsaValues results;
  for (int64_t first = 0; first < rows; first += step) {
    const RowWindow window = window_around(context, table, first, std::min(first + step, rows));
    const Matrix matrix = Matrix::of(window.value.spec).value().in_groups_of(kGroupSize);
    Launch launch(context, {divide_up(count * matrix.groups(), profile_of(context).threads)});
    const Buffer y = results.empty() ? launch.write(node.outputs[0]) : launch.update(results[0]);
    const Scalar index = launch.workgroup(0) * launch.threads() + launch.thread();
    const Scalar number = minimum(index / matrix.groups(), count - 1);
    const Scalar row =
        operands.size() > 1 ? clamp(launch.read(operands[1])[number], 0, rows - 1) : number;
    when(less(index, count * matrix.groups()) & less_equal(first, row) & less(row, first + step),
         [&] {
           const Scalars values =
               matrix.read(launch, launch.read(window.value), maximum(row - window.first_row, 0),
                           index % matrix.groups());
           for (size_t i = 0; i < values.size(); ++i) {
             y.store(index * values.size() + i, values[i]);
           }
         });
    results = launch.finish("gather");
  }
  return results;
}

std::optional<Obstacle> gather_obstacle(const TensorSpecs& operands, const Attributes& attributes) {
  return operands[0].rank() == 2 ? formula_obstacle(operands, attributes, {"table"}) : Obstacle{};
}

std::optional<Obstacle> decode_obstacle(const TensorSpecs& operands,
                                        const Attributes& /*attributes*/) {
  const bool is_taken = operands[0].dtype == DType::kF32 && Matrix::of(operands[0]);
  return is_taken ? std::nullopt : std::optional(Obstacle{});
}

}  // namespace

std::vector<Kernel> gather_kernels() {
  return {{&kGatherOp, emit_gather, gather_obstacle}, {&kDecodeOp, emit_gather, decode_obstacle}};
}

}  // namespace packlane::gpu
