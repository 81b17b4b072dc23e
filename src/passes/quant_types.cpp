#include <algorithm>
#include <bit>
#include <cmath>

#include "ops/packed/typed_weight.h"
#include "packlane/passes/passes.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

ScaledCodes split_weight(const Tensor& weight) {
  return format_of(weight.spec())->scaled_codes(blocks_of(weight, row_bytes(weight)));
}

/// i8 codes [in, out], because IREE takes a scale for each index only of the last axis. A quantized
/// type needs positive scales, so the sign of each scale moves into the codes.
const Op kUniformCodesOp = {
    .name = "uniform_codes",
    .infer = [](const TensorSpecs& operands, const Attributes&) -> TensorSpecs {
      return {{{operands[0].shape[1], operands[0].shape[0]}, DType::kI8}};
    },
    .decompose =
        [](const Tensors& operands, const Attributes&) {
          const ScaledCodes parts = split_weight(operands[0]);
          const Tensor codes = select(less(parts.scales, 0), -parts.codes, parts.codes);
          return Tensors{transpose(reshape(cast(codes, DType::kI8), operands[0].shape()))};
        },
    .reads_packed = [](const TensorSpecs&, const Attributes&, size_t) { return true; },
};

/// The bits of the one scale that describes these blocks exactly, if there is one.
std::optional<int64_t> common_scale(const ScaledCodes& parts) {
  const std::vector<float> scales = parts.scales.to_floats();
  const float size = std::fabs(scales[0]);
  const Tensor overflows = less(parts.scales, 0) & equal(parts.codes, -128);
  if (!std::isnormal(size) || std::ranges::count(overflows.to_ints(), 1) > 0 ||
      std::ranges::any_of(scales, [size](float scale) { return std::fabs(scale) != size; })) {
    return std::nullopt;
  }
  return std::bit_cast<int32_t>(size);
}

/// Row by row, since nearly every weight fails at its first.
std::vector<int64_t> row_scales(const TensorData& data) {
  const RecorderScope eager(nullptr);
  const Tensor weight(data);
  const StoredBlocks stored = stored_blocks(data);
  std::vector<int64_t> scales;
  for (int64_t row = 0; row < stored.grid.rows; ++row) {
    std::vector<int8_t> bytes(stored.grid.blocks_per_row * stored.encoding.block_bytes());
    copy_rows(stored, row, 1, reinterpret_cast<std::byte*>(bytes.data()));
    const Tensor raw = dense_tensor({{std::ssize(bytes)}, DType::kI8}, bytes);
    const auto scale = common_scale(format_of(weight.spec())->scaled_codes(blocks_of(weight, raw)));
    if (!scale) {
      return {};
    }
    scales.push_back(*scale);
  }
  const bool is_per_tensor = std::ranges::count(scales, scales[0]) == std::ssize(scales);
  return is_per_tensor ? std::vector{scales[0]} : scales;
}

}  // namespace

void QuantTypesPass::run(Graph& graph) const {
  const size_t count = graph.nodes.size();
  for (NodeId id = 0; id < count; ++id) {
    const TensorSpec spec = graph.nodes[id].outputs[0];
    const std::optional<TensorData> data = graph.nodes[id].data;
    const Format* format = data ? format_of(spec) : nullptr;
    if (!data || format == nullptr || !format->scaled_codes || spec.rank() != 2 ||
        !spec.stored_encoding().divides_rows(spec.shape)) {
      continue;
    }
    const std::vector<int64_t> scales = row_scales(*data);
    if (scales.empty()) {
      continue;
    }
    const Value codes = graph.add(kUniformCodesOp, {{id}});
    const Value values = graph.add(kUniformDequantizeOp, {codes}, {{"scale_bits", scales}});
    graph.replace_uses({id}, graph.add(kTransposeOp, {values}, {{"permutation", Shape{1, 0}}}));
    graph.nodes[codes.node].inputs = {{id}};
  }
}

}  // namespace packlane
