// `experts` as three steps: the products going up, the products back down, and their mixing.
#include "ops/nn/experts.h"

#include <algorithm>
#include <utility>

#include "backends/cpu/dispatch.h"
#include "kernels/abi/experts.h"
#include "ops/nn/activation.h"
#include "ops/nn/routing.h"
#include "tensor/storage.h"

namespace packlane::cpu {
namespace {

using kernels::Combine;

TensorSpec byte_buffer(size_t bytes) {
  return {{static_cast<int64_t>(bytes)}, DType::kI8};
}

int64_t bytes_of_a_row(const TensorSpec& weight) {
  return stored_byte_count({weight.shape[2]}, weight.stored_encoding());
}

class ExpertsLowering {
  /// What a step multiplies its weights by.
  struct Input {
    SsaValue x;
    std::optional<SsaValue> norm;
    kernels::ExpertInput kind;
    int64_t columns;
  };

  /// The rows of each expert's matrix that give one product.
  struct Part {
    ExpertMatrices<SsaValue> matrices;
    int64_t first_row;
    Combine combine;
  };

 public:
  ExpertsLowering(ConversionContext& context, const Node& node, const SsaValues& operands)
      : context_(context),
        node_(node),
        call_(operands, node.attributes),
        routing_(RoutingOptions::parse(node.attributes)),
        tokens_(call_["x"].spec.shape[0]),
        width_(call_["x"].spec.shape[1]),
        experts_(call_["down"].spec.shape[0]),
        inner_width_(call_["down"].spec.shape[2]),
        choices_(tokens_ * routing_.used) {}

  SsaValues emit() {
    const std::vector<Part> up = parts_going_up();
    const std::vector<Part> down = {{matrices("down"), 0, Combine::kNone}};
    const int64_t row_bytes = std::max(prepared_row_bytes(up), prepared_row_bytes(down));
    if (tokens_ > 1 || row_bytes + kernels::routes_bytes(choices_) > kMaxScratchBytes) {
      Dispatch dispatch(context_);
      call_router(dispatch, dispatch.write(byte_buffer(kernels::routes_bytes(choices_))));
      routes_ = dispatch.emit("route", 0)[0];
    }
    const SsaValue inner = emit_products(
        {call_["x"], call_.find("norm"), kernels::ExpertInput::kTokens, width_}, up, inner_width_);
    const SsaValue outputs = emit_products(
        {inner, std::nullopt, kernels::ExpertInput::kChoices, inner_width_}, down, width_);
    Dispatch dispatch(context_);
    dispatch.call("experts", kernels::MixExperts{.routes = routes_in(dispatch),
                                                 .products = dispatch.read(outputs),
                                                 .rows = as_size(width_),
                                                 .residual = dispatch.read(call_.find("residual")),
                                                 .y = dispatch.write(node_.outputs[0])});
    return dispatch.emit("mix", routes_ ? kBalancedGroups : 1);
  }

 private:
  [[nodiscard]] ExpertMatrices<SsaValue> matrices(std::string_view role) const {
    return ExpertMatrices<SsaValue>::of(call_, role);
  }

  /// A gate is written to the result, where the next part finds it.
  [[nodiscard]] std::vector<Part> parts_going_up() const {
    if (call_.has("gate_up")) {
      return {{matrices("gate_up"), 0, Combine::kNone},
              {matrices("gate_up"), inner_width_, Combine::kGate}};
    }
    if (call_.has("gate")) {
      return {{matrices("gate"), 0, Combine::kNone}, {matrices("up"), 0, Combine::kGate}};
    }
    return {{matrices("up"), 0, Combine::kActivate}};
  }

  static Address describe_format(Dispatch& dispatch, const FormatKernels& format) {
    const Address table = dispatch.scratch(kernels::kFormatTableBytes);
    dispatch.call(format, kernels::DescribeFormat{table});
    return table;
  }

  static int64_t prepared_row_bytes(const std::vector<Part>& parts) {
    size_t bytes = 0;
    for (const Part& part : parts) {
      const TensorSpec& weight = part.matrices.weight.spec;
      bytes = std::max(
          bytes, kernels::prepared_row_bytes(FormatKernels(weight).is_dense, weight.shape[2]));
    }
    return static_cast<int64_t>(bytes);
  }

  void call_router(Dispatch& dispatch, Address routes) const {
    dispatch.call("experts", kernels::RouteExperts{
                                 .scores = dispatch.read(call_["scores"]),
                                 .selection_bias = dispatch.read(call_.find("selection_bias")),
                                 .experts = as_size(experts_),
                                 .used = as_size(routing_.used),
                                 .is_sigmoid = routing_.is_sigmoid,
                                 .normalizes = routing_.normalizes,
                                 .scale = routing_.scale,
                                 .groups = as_size(routing_.groups),
                                 .used_groups = as_size(routing_.used_groups),
                                 .group_leaders = as_size(routing_.group_leaders),
                                 .tokens = dispatch.tokens(tokens_, call_.find("span")),
                                 .routes = routes});
  }

  /// Each workgroup routes a single token for itself, which is cheaper than another dispatch.
  Address routes_in(Dispatch& dispatch) const {
    if (routes_) {
      return dispatch.read(routes_);
    }
    const Address routes = dispatch.scratch(static_cast<int64_t>(kernels::routes_bytes(choices_)));
    call_router(dispatch, routes);
    return routes;
  }

  kernels::ExpertRows rows_of(Dispatch& dispatch, const Input& input) const {
    return {{.x = dispatch.read(input.x),
             .norm = dispatch.read(input.norm),
             .epsilon = call_.attributes.number("epsilon", 0),
             .columns = as_size(input.columns)},
            input.kind};
  }

  [[nodiscard]] SsaValue emit_preparation(const Input& input, const FormatKernels& format) const {
    const size_t bytes =
        kernels::prepared_choices_bytes(format.is_dense, choices_, experts_, input.columns) +
        format.slack_bytes;
    Dispatch dispatch(context_);
    dispatch.call("experts",
                  kernels::PrepareExperts{.routes = routes_in(dispatch),
                                          .format = describe_format(dispatch, format),
                                          .input = rows_of(dispatch, input),
                                          .activations = dispatch.write(byte_buffer(bytes))});
    return dispatch.emit("prepare", kBalancedGroups)[0];
  }

  [[nodiscard]] SsaValue emit_products(const Input& input, const std::vector<Part>& parts,
                                       int64_t rows) const {
    Dispatch dispatch(context_);
    const Address routes = routes_in(dispatch);
    const Address y = dispatch.write(byte_buffer(kernels::expert_products_bytes(choices_, rows)));
    Address activations = routes_ ? Address() : dispatch.scratch(prepared_row_bytes(parts));
    std::string prepared_for;
    for (const auto& [matrices, first_row, combine] : parts) {
      const TensorSpec& weight = matrices.weight.spec;
      const FormatKernels format(
          weight, is_for_amx(context_, tokens_, call_.find("span")) && amx_takes(weight));
      const bool is_new_format = std::exchange(prepared_for, format.object) != format.object;
      if (routes_ && is_new_format) {
        activations = dispatch.read(emit_preparation(input, format));
      }
      const kernels::ExpertProduct product = {
          .routes = routes,
          .format = describe_format(dispatch, format),
          .weight = dispatch.read(matrices.weight) + first_row * bytes_of_a_row(weight),
          .row_bytes = as_size(bytes_of_a_row(weight)),
          .expert_rows = as_size(weight.shape[1]),
          .columns = as_size(input.columns),
          .output = {.scale = dispatch.read(matrices.scale),
                     .bias = dispatch.read(matrices.bias) + first_row * size_of(DType::kF32),
                     .combine = combine,
                     .activation = stated_activation(call_.attributes).value_or(Activation::kSilu),
                     .y = y,
                     .rows = as_size(rows)}};
      if (routes_) {
        dispatch.call("experts", kernels::MatmulExperts{product, activations});
      } else {
        const auto unprepared = is_new_format ? rows_of(dispatch, input) : kernels::ExpertRows{};
        dispatch.call("experts", kernels::MatvecExperts{product, unprepared, activations});
      }
    }
    return dispatch.emit(routes_ ? "experts_matmul" : "experts_matvec", kBalancedGroups,
                         work(parts, rows))[0];
  }

  /// That of one token's experts. A batch reads more if its tokens choose differently.
  [[nodiscard]] KernelWork work(const std::vector<Part>& parts, int64_t rows) const {
    KernelWork total = {text(routing_.used, " experts of")};
    for (const Part& part : parts) {
      const TensorSpec& weight = part.matrices.weight.spec;
      total.description +=
          text(" ", storage_name(weight), " ", Shape{experts_, rows, weight.shape[2]});
      total.weight_bytes += routing_.used * rows * bytes_of_a_row(weight);
      total.weight_elements += routing_.used * rows * weight.shape[2];
    }
    return total;
  }

  ConversionContext& context_;
  const Node& node_;
  NamedOperands<SsaValue> call_;
  RoutingOptions routing_;
  int64_t tokens_;
  int64_t width_;
  int64_t experts_;
  int64_t inner_width_;
  int64_t choices_;
  /// Of a batch.
  std::optional<SsaValue> routes_;
};

SsaValues emit_experts(ConversionContext& context, const Node& node, const SsaValues& operands) {
  return ExpertsLowering(context, node, operands).emit();
}

std::optional<Obstacle> experts_obstacle(const TensorSpecs& operands,
                                         const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const Shape& down = call["down"].shape;
  if (!call.has("scores") || std::cmp_greater(down[0], kernels::kMaxRoutedExperts)) {
    return Obstacle{call.index_of("down"), "the tuned kernels do not take this routing"};
  }
  if (call.has("gate_up") && down[2] % kernels::kTileRows != 0) {
    return Obstacle{call.index_of("gate_up"), "the tuned kernels need each half to be whole tiles"};
  }
  return matrix_obstacle(operands, attributes, {"gate", "up", "gate_up", "down"});
}

int64_t experts_scratch_bytes(const TensorSpecs& operands, const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const Shape& down = call["down"].shape;
  const size_t choices = call["x"].shape[0] * attributes.integer("used");
  const auto prepared = [&](const TensorSpec& weight) {
    return kernels::prepared_choices_bytes(FormatKernels(weight).is_dense, choices, down[0],
                                           weight.shape[2]);
  };
  const TensorSpec& first = call[input_roles(call).front()];
  const TensorSpec& last = call[input_roles(call).back()];
  const bool shares_input = kernel_object_for(first) == kernel_object_for(last);
  const size_t going_up = prepared(first) + (shares_input ? 0 : prepared(last));
  const size_t inner = kernels::expert_products_bytes(choices, down[2]);
  const size_t outputs = kernels::expert_products_bytes(choices, down[1]);
  return static_cast<int64_t>(
      std::max(going_up + inner, prepared(call["down"]) + std::max(inner, outputs)));
}

}  // namespace

std::vector<Kernel> experts_kernels() {
  return {{.op = &kExpertsOp,
           .emit = emit_experts,
           .obstacle = experts_obstacle,
           .scratch_bytes = experts_scratch_bytes,
           .tolerance = kRoundedActivationsTolerance}};
}

}  // namespace packlane::cpu
