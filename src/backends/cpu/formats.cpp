#include "backends/cpu/formats.h"

#include <algorithm>

#include "backends/cpu/objects.h"
#include "kernels/abi/amx.h"
#include "tensor/named_operands.h"
#include "tensor/storage.h"
#include "tensor/turbo_quant.h"

namespace packlane {

BlockOrder tuned_feed_order() {
  return BlockOrder::row_tiles(kernels::kTileRows);
}

std::optional<std::string> kernel_object_for(const TensorSpec& matrix) {
  const TensorEncoding encoding = matrix.stored_encoding();
  const Format* format = format_of(matrix);
  // The kernels find a trailer after the last row that they are given, so not for one expert.
  const bool is_stack = matrix.rank() == 3 && encoding.trailer_bytes() == 0;
  if (format == nullptr || (matrix.rank() != 2 && !is_stack) || encoding.is_opaque() ||
      (!encoding.is_per_element() && matrix.shape.back() % kernels::kGroupSize != 0)) {
    return std::nullopt;
  }
  const std::string name = lowercase(format->name);
  return is_kernel_object(name) ? std::optional(name) : std::nullopt;
}

FormatKernels::FormatKernels(const TensorSpec& matrix, bool on_amx)
    : object(on_amx ? "amx" : kernel_object_for(matrix).value()),
      prefix(kernel_object_for(matrix).value() + (on_amx ? "_amx_" : "_")),
      is_dense(!on_amx && matrix.stored_encoding().is_per_element()),
      slack_bytes(on_amx ? kernels::kAmxSlackBytes : 0) {}

bool amx_takes(const TensorSpec& matrix) {
  return !matrix.stored_encoding().is_per_element() ||
         (kernel_object_for(matrix) == "bf16" && matrix.shape.back() % kernels::kGroupSize == 0);
}

std::optional<Obstacle> matrix_obstacle(const TensorSpecs& operands, const Attributes& attributes,
                                        std::initializer_list<std::string_view> roles) {
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!has_role(attributes, i, roles)) {
      continue;
    }
    if (!kernel_object_for(operands[i])) {
      return Obstacle{
          i, text("the tuned kernels do not take this ", storage_name(operands[i]), " tensor")};
    }
    const BlockOrder needed = operands[i].stored_encoding().is_per_element()
                                  ? BlockOrder::row_major()
                                  : tuned_feed_order();
    if (operands[i].stored_order() != needed) {
      return Obstacle{i, text("the tuned kernels need the order ", needed.name())};
    }
  }
  return std::nullopt;
}

std::optional<kernels::CacheKind> cache_kind_of(const TensorSpec& cache) {
  using kernels::CacheKind;
  const TensorEncoding encoding = cache.stored_encoding();
  if (turbo_quant::is_turbo_quant(encoding)) {
    return turbo_quant::has_residual(encoding) ? CacheKind::kPolarQjl : CacheKind::kPolar;
  }
  if (encoding.kind() == "Q8_0" || encoding.kind() == "Q4_0") {
    return CacheKind::kScaled;
  }
  return cache.dtype == DType::kF16 ? std::optional(CacheKind::kF16) : std::nullopt;
}

}  // namespace packlane
