// The fused ops as calls to the kernels of kernels/abi.h.
#include <algorithm>
#include <map>
#include <utility>

#include "base/text.h"
#include "hlo/converters.h"
#include "hlo/dispatch.h"
#include "kernels/abi.h"
#include "passes/tuned_support.h"
#include "tensor/builtin_ops.h"
#include "tensor/decoder_ops.h"
#include "tensor/fused_linear.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

using Argument = Dispatch::Argument;

/// More workgroups than workers even out their speeds, but each has a fixed cost. From 8 on, IREE
/// hands them out 8 at a time.
constexpr int64_t kBalancedGroups = 7;
constexpr int64_t kLargeMatvecBytes = 3 << 20;

/// The kernels of one matrix's format.
struct FormatKernels {
  explicit FormatKernels(const TensorSpec& matrix)
      : object(kernel_object_for(matrix).value_or("")),
        is_dense(matrix.stored_encoding().is_per_element()) {}

  [[nodiscard]] std::string entry(std::string_view name) const {
    return text("packlane_", object, "_", name);
  }

  std::string object;
  bool is_dense;
};

class LinearLowering {
 public:
  LinearLowering(ConversionContext& context, const Node& node, const SsaValues& operands)
      : context_(context),
        node_(node),
        linear_(LinearOperands<SsaValue>::parse(operands, node.attributes)),
        columns_(linear_.x.spec.shape.back()),
        tokens_(element_count(linear_.x.spec.shape) / columns_) {}

  SsaValues emit() {
    int64_t scratch_bytes = 0;
    for (const SsaValue& weight : linear_.weights) {
      const size_t bytes =
          kernels::prepared_row_bytes(FormatKernels(weight.spec).is_dense, columns_);
      scratch_bytes = std::max(scratch_bytes, static_cast<int64_t>(bytes));
    }
    if (tokens_ == 1 && scratch_bytes <= kMaxScratchBytes) {
      return emit_matvec(scratch_bytes,
                         work().weight_bytes < kLargeMatvecBytes ? 1 : kBalancedGroups);
    }
    return emit_matmul();
  }

 private:
  [[nodiscard]] KernelWork work() const {
    KernelWork total = {std::string(node_.name())};
    for (const SsaValue& weight : linear_.weights) {
      total.description += text(" ", storage_name(weight.spec), " ", weight.spec.shape);
      total.weight_bytes += weight.spec.stored_bytes();
      total.weight_elements += element_count(weight.spec.shape);
    }
    return total;
  }

  /// Each workgroup prepares the one row for itself, which is cheaper than another dispatch.
  SsaValues emit_matvec(int64_t scratch_bytes, int64_t groups_per_worker) {
    Dispatch dispatch(context_);
    const std::vector<Argument> preparation =
        input_arguments(dispatch, [&] { return dispatch.scratch(scratch_bytes); });
    const auto shares = groups_per_worker > 1 ? kernels::Shares::kTapered : kernels::Shares::kEven;
    std::string prepared_for;
    multiply(dispatch, "matvec", {dispatch.number(static_cast<int64_t>(shares))},
             [&](const FormatKernels& format) {
               if (std::exchange(prepared_for, format.object) != format.object) {
                 dispatch.call(format.object, format.entry("prepare_row"), preparation);
               }
               return preparation.back();
             });
    return dispatch.emit("matvec", groups_per_worker, work());
  }

  SsaValues emit_matmul() {
    Dispatch dispatch(context_);
    std::map<std::string, Argument> prepared;
    multiply(dispatch, "matmul",
             {dispatch.number(tokens_), dispatch.read(linear_.span),
              dispatch.number(static_cast<int64_t>(kernels::Shares::kTapered))},
             [&](const FormatKernels& format) {
               if (!prepared.contains(format.object)) {
                 prepared.emplace(format.object, dispatch.read(emit_preparation(format)));
               }
               return prepared.at(format.object);
             });
    return dispatch.emit("matmul", kBalancedGroups, work());
  }

  SsaValue emit_preparation(const FormatKernels& format) {
    const auto bytes =
        static_cast<int64_t>(kernels::prepared_rows_bytes(format.is_dense, tokens_, columns_));
    Dispatch dispatch(context_);
    std::vector<Argument> arguments =
        input_arguments(dispatch, [&] { return dispatch.write({{bytes}, DType::kI8}); });
    arguments.insert(arguments.end(), {dispatch.number(tokens_), dispatch.read(linear_.span)});
    dispatch.call_share(format.object, format.entry("prepare_rows"), arguments);
    return dispatch.emit("prepare", kBalancedGroups)[0];
  }

  template <class Destination>
  std::vector<Argument> input_arguments(Dispatch& dispatch, const Destination& destination) const {
    return {dispatch.read(linear_.x), dispatch.read(linear_.norm), dispatch.real(linear_.epsilon),
            dispatch.number(columns_), destination()};
  }

  /// One call for each weight. A gate is written to the result, where the next call finds it.
  template <class ActivationsFor>
  void multiply(Dispatch& dispatch, std::string_view entry, const std::vector<Argument>& batch,
                const ActivationsFor& activations_for) const {
    Argument y;
    for (size_t i = 0; i < linear_.weights.size(); ++i) {
      const SsaValue& weight = linear_.weights[i];
      const FormatKernels format(weight.spec);
      const bool is_gated = node_.op == &kGatedLinearOp && i == 1;
      kernels::Combine combine =
          linear_.residual ? kernels::Combine::kAdd : kernels::Combine::kNone;
      if (is_gated) {
        combine = kernels::Combine::kSiluGate;
      } else {
        y = dispatch.write(node_.outputs[i]);
      }
      std::vector<Argument> arguments = {dispatch.read(weight),
                                         activations_for(format),
                                         dispatch.number(weight.spec.shape[0]),
                                         dispatch.number(columns_),
                                         dispatch.read(linear_.biases[i]),
                                         is_gated ? y : dispatch.read(linear_.residual),
                                         dispatch.number(static_cast<int64_t>(combine)),
                                         y};
      arguments.insert(arguments.end(), batch.begin(), batch.end());
      dispatch.call_share(format.object, format.entry(entry), arguments);
    }
  }

  ConversionContext& context_;
  const Node& node_;
  LinearOperands<SsaValue> linear_;
  int64_t columns_;
  int64_t tokens_;
};

std::optional<SsaValue> optional_operand(const SsaValues& operands, size_t index) {
  return index < operands.size() ? std::optional(operands[index]) : std::nullopt;
}

SsaValues convert_gather(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const TensorSpec& table = operands[0].spec;
  const FormatKernels format(table);
  Dispatch dispatch(context);
  dispatch.call_share(
      format.object, format.entry("gather"),
      {dispatch.read(operands[0]), dispatch.read(operands[1]), dispatch.number(table.shape[0]),
       dispatch.number(table.shape[1]), dispatch.write(node.outputs[0]),
       dispatch.number(element_count(operands[1].spec.shape)),
       dispatch.read(optional_operand(operands, 2))});
  return dispatch.emit("gather", 1);
}

/// Gives the two caches if it appends, and then the output if it attends.
SsaValues emit_attention(ConversionContext& context, const Node& node, const SsaValues& operands,
                         bool appends, bool attends) {
  const Shape& queries = operands[kQueries].spec.shape;
  const Shape& cache = operands[kKeyCache].spec.shape;
  const auto pairing = node.attributes.flag("pairs_halves") ? kernels::Pairing::kHalves
                                                            : kernels::Pairing::kAdjacent;
  Dispatch dispatch(context);
  const auto read_if = [&](bool wanted, size_t index) {
    return dispatch.read(wanted ? optional_operand(operands, index) : std::nullopt);
  };
  const auto cache_at = [&](size_t index) {
    return appends ? dispatch.update(operands[index]) : dispatch.read(operands[index]);
  };
  const auto kind_of = [&](size_t index) {
    const auto kind = cache_kind_of(operands[index].spec).value_or(kernels::CacheKind::kF16);
    return dispatch.number(static_cast<int64_t>(kind));
  };
  const auto bits_of = [&](size_t index) {
    return dispatch.number(operands[index].spec.stored_encoding().bits());
  };
  dispatch.call_share(
      "attention", "packlane_attention",
      {read_if(attends, kQueries),
       read_if(appends, kKeys),
       read_if(appends, kValues),
       read_if(true, kCosines),
       read_if(true, kSines),
       cache_at(kKeyCache),
       cache_at(kValueCache),
       read_if(true, kSpan),
       attends ? dispatch.write(node.outputs[0]) : dispatch.number(0),
       dispatch.number(queries[0]),
       dispatch.number(queries[1] / cache[2]),
       dispatch.number(cache[0]),
       dispatch.number(cache[2]),
       dispatch.number(cache[1]),
       dispatch.number(operands.size() > kCosines ? operands[kCosines].spec.shape[1] : 0),
       dispatch.number(static_cast<int64_t>(pairing)),
       dispatch.real(node.attributes.number("scale")),
       kind_of(kKeyCache),
       bits_of(kKeyCache),
       kind_of(kValueCache),
       bits_of(kValueCache)});
  // Later rows see more keys, so a batch needs small shares to come out even.
  return dispatch.emit(attends ? "attention" : "append", appends ? 1 : kBalancedGroups);
}

SsaValues convert_attention(ConversionContext& context, const Node& node, SsaValues operands) {
  const bool is_one_token = operands[kQueries].spec.shape[0] == 1;
  const SsaValues first = emit_attention(context, node, operands, true, is_one_token);
  operands[kKeyCache] = first[0];
  operands[kValueCache] = first[1];
  const SsaValue output =
      is_one_token ? first[2] : emit_attention(context, node, operands, false, true)[0];
  return {output, first[0], first[1]};
}

}  // namespace

SsaValues convert_tuned(ConversionContext& context, const Node& node, const SsaValues& operands) {
  if (node.op == &kGatherOp) {
    return convert_gather(context, node, operands);
  }
  if (node.op == &kAttentionOp) {
    return convert_attention(context, node, operands);
  }
  if (node.op != &kLinearOp && node.op != &kGatedLinearOp) {
    fail("there is no tuned kernel for the op");
  }
  return LinearLowering(context, node, operands).emit();
}

}  // namespace packlane
