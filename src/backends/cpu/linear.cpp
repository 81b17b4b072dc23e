#include <algorithm>
#include <map>
#include <utility>

#include "backends/cpu/dispatch.h"
#include "kernels/abi/matmul.h"
#include "ops/nn/fused_linear.h"
#include "tensor/storage.h"

namespace packlane::cpu {
namespace {

constexpr int64_t kLargeMatvecBytes = 3 << 20;

class LinearLowering {
 public:
  LinearLowering(ConversionContext& context, const Node& node, const SsaValues& operands)
      : context_(context),
        node_(node),
        linear_(LinearOperands<SsaValue>::parse(operands, node.attributes)),
        columns_(linear_.x.spec.shape.back()),
        tokens_(element_count(linear_.x.spec.shape) / columns_),
        on_amx_(is_for_amx(context, tokens_, linear_.span) &&
                std::ranges::all_of(linear_.weights, amx_takes, &SsaValue::spec)) {}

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
      return product == 0 ? Combine::kNone : Combine::kGate;
    }
    if (linear_.activation) {
      return Combine::kActivate;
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
      return emit_matvec(scratch_bytes, is_small() ? 1 : kBalancedGroups);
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

  [[nodiscard]] bool is_small() const { return work().weight_bytes < kLargeMatvecBytes; }

  /// Each workgroup prepares the one row for itself, which is cheaper than another dispatch.
  SsaValues emit_matvec(int64_t scratch_bytes, int64_t groups_per_worker) {
    Dispatch dispatch(context_);
    const kernels::PrepareRow preparation = {input_rows(dispatch), dispatch.scratch(scratch_bytes)};
    std::string prepared_for;
    for_each_product(dispatch, [&](const FormatKernels& format, kernels::Product product) {
      if (std::exchange(prepared_for, format.object) != format.object) {
        dispatch.call(format, preparation);
      }
      product.activations = preparation.activations;
      product.shares = groups_per_worker > 1 ? kernels::Shares::kTapered : kernels::Shares::kEven;
      dispatch.call(format, kernels::Matvec{product});
    });
    return dispatch.emit("matvec", groups_per_worker, work());
  }

  SsaValues emit_matmul() {
    Dispatch dispatch(context_);
    const kernels::Tokens tokens = dispatch.tokens(tokens_, linear_.span);
    std::map<std::string, Address> prepared;
    for_each_product(dispatch, [&](const FormatKernels& format, kernels::Product product) {
      if (!prepared.contains(format.object)) {
        prepared.emplace(format.object, dispatch.read(emit_preparation(format)));
      }
      product.activations = prepared.at(format.object);
      product.shares = kernels::Shares::kTapered;
      dispatch.call(format,
                    kernels::Matmul{product, tokens, as_size(is_small() ? kBalancedGroups : 1)});
    });
    return dispatch.emit("matmul", kBalancedGroups, work());
  }

  SsaValue emit_preparation(const FormatKernels& format) {
    const auto bytes = static_cast<int64_t>(
        kernels::prepared_rows_bytes(format.is_dense, tokens_, columns_) + format.slack_bytes);
    Dispatch dispatch(context_);
    dispatch.call(format,
                  kernels::PrepareRows{input_rows(dispatch), dispatch.write({{bytes}, DType::kI8}),
                                       dispatch.tokens(tokens_, linear_.span)});
    return dispatch.emit("prepare", kBalancedGroups)[0];
  }

  SsaValues emit_post_norm(const SsaValue& product) {
    Dispatch dispatch(context_);
    dispatch.call("post_norm",
                  kernels::PostNorm{.input = {.x = dispatch.read(product),
                                              .norm = dispatch.read(linear_.post_norm),
                                              .epsilon = linear_.post_epsilon,
                                              .columns = as_size(product.spec.shape.back())},
                                    .residual = dispatch.read(linear_.residual),
                                    .y = dispatch.write(product.spec),
                                    .tokens = dispatch.tokens(tokens_, linear_.span)});
    return dispatch.emit("norm", 1);
  }

  kernels::NormedRows input_rows(Dispatch& dispatch) const {
    return {dispatch.read(linear_.x), dispatch.read(linear_.norm), dispatch.read(linear_.norm_bias),
            linear_.epsilon, as_size(columns_)};
  }

  /// `multiply` adds the activations and calls the kernel. A gate is written to the result, where
  /// the next product finds it.
  template <class Multiply>
  void for_each_product(Dispatch& dispatch, const Multiply& multiply) const {
    const std::vector<Part> products = parts();
    Address y;
    for (size_t i = 0; i < products.size(); ++i) {
      const Part& part = products[i];
      const SsaValue& weight = linear_.weights[part.weight];
      const kernels::Combine combine = combine_for(i);
      const bool is_gated = combine == kernels::Combine::kGate;
      if (!is_gated) {
        y = dispatch.write(node_.outputs[i]);
      }
      const int64_t row_bytes = stored_byte_count({1, columns_}, weight.spec.stored_encoding());
      const auto residual = combine == kernels::Combine::kAdd ? linear_.residual : std::nullopt;
      multiply(FormatKernels(weight.spec, on_amx_),
               {.weight = dispatch.read(weight) + part.first_row * row_bytes,
                .columns = as_size(columns_),
                .output = {.scale = dispatch.read(linear_.scales[part.weight]),
                           .bias = dispatch.read(linear_.biases[part.weight]) +
                                   part.first_row * size_of(DType::kF32),
                           .other = is_gated ? y : dispatch.read(residual),
                           .combine = combine,
                           .activation = linear_.activation.value_or(Activation::kSilu),
                           .y = y,
                           .rows = as_size(part.rows)}});
    }
  }

  ConversionContext& context_;
  const Node& node_;
  LinearOperands<SsaValue> linear_;
  int64_t columns_;
  int64_t tokens_;
  bool on_amx_;
};

Kernel linear_kernel(const Op& op) {
  return {.op = &op,
          .emit =
              [](ConversionContext& context, const Node& node, const SsaValues& operands) {
                return LinearLowering(context, node, operands).emit();
              },
          .obstacle =
              [](const TensorSpecs& operands, const Attributes& attributes) {
                return matrix_obstacle(operands, attributes, {"weight"});
              },
          // Prepared activations are at most as large as the floats that they come from.
          .scratch_bytes = [](const TensorSpecs& operands,
                              const Attributes&) { return operands[0].stored_bytes(); },
          .tolerance = kRoundedActivationsTolerance};
}

}  // namespace

std::vector<Kernel> linear_kernels() {
  return {linear_kernel(kLinearOp), linear_kernel(kGatedLinearOp)};
}

}  // namespace packlane::cpu
