#include <algorithm>
#include <map>
#include <utility>

#include "backends/cpu/tuned_converters.h"
#include "kernels/abi/abi.h"
#include "tensor/builtin_ops.h"
#include "ops/nn/fused_linear.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

using Argument = Dispatch::Argument;

constexpr int64_t kLargeMatvecBytes = 3 << 20;

class LinearLowering {
 public:
  LinearLowering(ConversionContext& context, const Node& node, const SsaValues& operands)
      : context_(context),
        node_(node),
        linear_(LinearOperands<SsaValue>::parse(operands, node.attributes)),
        columns_(linear_.x.spec.shape.back()),
        tokens_(element_count(linear_.x.spec.shape) / columns_) {}

  SsaValues emit() {
    const SsaValues products = emit_products();
    return linear_.post_norm ? emit_post_norm(products[0]) : products;
  }

 private:
  /// The rows of a weight that give one product.
  struct Part {
    size_t weight;
    int64_t first_row;
    int64_t rows;
  };

  [[nodiscard]] std::vector<Part> parts() const {
    std::vector<Part> parts;
    for (size_t i = 0; i < linear_.weights.size(); ++i) {
      const Shape whole = {linear_.weights[i].spec.shape[0]};
      int64_t first_row = 0;
      for (const int64_t rows : linear_.parts.empty() ? whole : linear_.parts) {
        parts.push_back({i, first_row, rows});
        first_row += rows;
      }
    }
    return parts;
  }

  [[nodiscard]] kernels::Combine combine_for(size_t product) const {
    using kernels::Combine;
    if (node_.op == &kGatedLinearOp) {
      const Combine gate = linear_.gelu ? Combine::kGeluGate : Combine::kSiluGate;
      return product == 0 ? Combine::kNone : gate;
    }
    if (linear_.gelu) {
      return Combine::kGelu;
    }
    return linear_.residual && !linear_.post_norm ? Combine::kAdd : Combine::kNone;
  }

  SsaValues emit_products() {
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

  SsaValues emit_post_norm(const SsaValue& product) {
    Dispatch dispatch(context_);
    dispatch.call_share(
        "post_norm", "packlane_post_norm",
        {dispatch.read(product), dispatch.read(linear_.post_norm),
         dispatch.real(linear_.post_epsilon), dispatch.number(product.spec.shape.back()),
         dispatch.read(linear_.residual), dispatch.write(product.spec), dispatch.number(tokens_),
         dispatch.read(linear_.span)});
    return dispatch.emit("norm", 1);
  }

  template <class Destination>
  std::vector<Argument> input_arguments(Dispatch& dispatch, const Destination& destination) const {
    return {dispatch.read(linear_.x),         dispatch.read(linear_.norm),
            dispatch.read(linear_.norm_bias), dispatch.real(linear_.epsilon),
            dispatch.number(columns_),        destination()};
  }

  /// One call for each product. A gate is written to the result, where the next call finds it.
  template <class ActivationsFor>
  void multiply(Dispatch& dispatch, std::string_view entry, const std::vector<Argument>& batch,
                const ActivationsFor& activations_for) const {
    const std::vector<Part> products = parts();
    Argument y;
    for (size_t i = 0; i < products.size(); ++i) {
      const Part& part = products[i];
      const SsaValue& weight = linear_.weights[part.weight];
      const std::optional<SsaValue>& bias = linear_.biases[part.weight];
      const FormatKernels format(weight.spec);
      const kernels::Combine combine = combine_for(i);
      const bool is_gated = node_.op == &kGatedLinearOp && i == 1;
      if (!is_gated) {
        y = dispatch.write(node_.outputs[i]);
      }
      const int64_t row_bytes = stored_byte_count({1, columns_}, weight.spec.stored_encoding());
      const int64_t bias_offset = bias ? part.first_row * size_of(DType::kF32) : 0;
      const auto residual = combine == kernels::Combine::kAdd ? linear_.residual : std::nullopt;
      std::vector<Argument> arguments = {
          dispatch.advanced(dispatch.read(weight), part.first_row * row_bytes),
          activations_for(format),
          dispatch.number(part.rows),
          dispatch.number(columns_),
          dispatch.read(linear_.scales[part.weight]),
          dispatch.advanced(dispatch.read(bias), bias_offset),
          is_gated ? y : dispatch.read(residual),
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

}  // namespace

SsaValues convert_linear(ConversionContext& context, const Node& node, const SsaValues& operands) {
  return LinearLowering(context, node, operands).emit();
}

}  // namespace packlane
