#include "ops/packed/factors.h"

#include <algorithm>
#include <map>

#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

/// Runs a decoder eagerly, and remembers how it got each tensor.
class WatchedDecoder final : public Recorder {
 public:
  Tensors record(const Op& op, const Tensors& operands, const Attributes& attributes,
                 const TensorSpecs& /*results*/) override {
    const RecorderScope eager(nullptr);
    Tensors results = apply_op(op, operands, attributes);
    steps_.emplace(TensorAccess::data(results[0]), Step{op.name, operands});
    return results;
  }

  /// The codes are still floats, and each factor broadcasts to the blocks' values.
  struct Parts {
    Tensor codes;
    std::optional<Tensor> scales = {};
    std::optional<Tensor> zero_points = {};
    std::optional<Tensor> offsets = {};
    /// How many values in a row share all factors.
    int64_t group_size = INT64_MAX;
  };

  [[nodiscard]] Parts parts_of(const Tensor& values) const {
    const Step* step = step_of(values);
    const std::string_view op = step != nullptr ? step->op : "";
    if (op != "multiply" && op != "add" && op != "subtract") {
      return {values};
    }
    const size_t shared = op != "subtract" && run_of(step->operands[0]) > 1 ? 0 : 1;
    const Tensor& factor = step->operands[shared];
    Parts parts = parts_of(step->operands[1 - shared]);
    parts.group_size = std::min(parts.group_size, run_of(factor) > 1 ? run_of(factor) : INT64_MAX);
    if (run_of(factor) == 1) {
      // A product of two tensors that both vary has a level and its sign.
      if (op != "multiply" || parts.zero_points || parts.offsets) {
        return {values};
      }
      parts.codes = parts.codes * factor;
    } else if (op == "multiply") {
      parts.scales = parts.scales ? *parts.scales * factor : factor;
    } else if (parts.scales) {
      parts.offsets = op == "add" ? factor : -factor;
    } else {
      parts.zero_points = op == "add" ? -factor : factor;
    }
    return parts;
  }

 private:
  struct Step {
    std::string_view op;
    Tensors operands;
  };

  [[nodiscard]] const Step* step_of(const Tensor& x) const {
    const auto step = steps_.find(TensorAccess::data(x));
    return step == steps_.end() ? nullptr : &step->second;
  }

  /// How many neighbours in a block are equal whatever the bytes are, as after `spread`.
  [[nodiscard]] int64_t run_of(const Tensor& x) const {
    if (x.rank() == 0 || x.size(-1) == 1) {
      return INT64_MAX;
    }
    const Step* step = step_of(x);
    if (step == nullptr || step->op != "reshape") {
      return 1;
    }
    const Step* before = step_of(step->operands[0]);
    const bool is_spread =
        before != nullptr && before->op == "broadcast" && run_of(before->operands[0]) == INT64_MAX;
    return is_spread ? step->operands[0].size(-1) : 1;
  }

  std::map<std::shared_ptr<const TensorData>, Step> steps_;
};

/// Of some rows. Recomputing the values from the factors proves the form.
std::optional<Factors> factors_of_rows(const Tensor& weight, const Tensor& bytes, int64_t rows) {
  WatchedDecoder decoder;
  const Blocks blocks = blocks_of(weight, bytes);
  const Tensor values = [&] {
    const RecorderScope watching(&decoder);
    return format_of(weight.spec())->decode(blocks);
  }();
  const WatchedDecoder::Parts parts = decoder.parts_of(values);
  const int64_t group_size = std::min(parts.group_size, values.size(1));
  if (!parts.scales || group_size == 1) {
    return std::nullopt;
  }
  const Tensor codes = cast(reshape(parts.codes, {rows, -1, group_size}), DType::kI16);
  const auto of_groups = [&](const std::optional<Tensor>& factor) -> std::optional<Tensor> {
    if (!factor) {
      return std::nullopt;
    }
    return slice(reshape(broadcast_to(*factor, values.shape()), codes.shape()), 2, 0, 1);
  };
  Factors factors = {codes, of_groups(parts.scales).value(), of_groups(parts.zero_points),
                     of_groups(parts.offsets)};
  const Tensor zero = full({}, 0);
  const Tensor again =
      (cast(codes, DType::kF32) - factors.zero_points.value_or(zero)) * factors.scales +
      factors.offsets.value_or(zero);
  return std::ranges::equal(elements<float>(again), elements<float>(values))
             ? std::optional(std::move(factors))
             : std::nullopt;
}

}  // namespace

std::optional<Factors> factors_of(const TensorData& weight) {
  const RecorderScope eager(nullptr);
  const Tensor packed(weight);
  const StoredBlocks stored = stored_blocks(weight);
  if (format_of(packed.spec()) == nullptr || stored.encoding.is_per_element() ||
      !stored.encoding.divides_rows(weight.shape())) {
    return std::nullopt;
  }
  // The decoder's temporaries are many times larger than its rows.
  constexpr int64_t kStripValues = 1 << 15;
  const int64_t step = std::max<int64_t>(1, kStripValues / weight.shape().back());
  std::array<Tensors, 4> strips;
  for (int64_t first = 0; first < stored.grid.rows; first += step) {
    const int64_t rows = std::min(step, stored.grid.rows - first);
    std::vector<int8_t> bytes(rows * stored.grid.blocks_per_row * stored.encoding.block_bytes());
    copy_rows(stored, first, rows, reinterpret_cast<std::byte*>(bytes.data()));
    const auto strip =
        factors_of_rows(packed, dense_tensor({{std::ssize(bytes)}, DType::kI8}, bytes), rows);
    if (!strip) {
      return std::nullopt;
    }
    const std::array<std::optional<Tensor>, 4> parts = {strip->codes, strip->scales,
                                                        strip->zero_points, strip->offsets};
    for (size_t i = 0; i < parts.size(); ++i) {
      if (const std::optional<Tensor>& part = parts.at(i)) {
        strips.at(i).push_back(reshape(*part, {rows, -1}));
      }
    }
  }
  const auto joined = [](const Tensors& parts) {
    return parts.empty() ? std::nullopt : std::optional(concat(parts, 0));
  };
  return Factors{concat(strips[0], 0), concat(strips[1], 0), joined(strips[2]), joined(strips[3])};
}

}  // namespace packlane
