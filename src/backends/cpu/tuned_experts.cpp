// `experts` as three steps: the gated products, the products back down, and their mixing.
#include <algorithm>
#include <iterator>
#include <utility>

#include "backends/cpu/tuned_converters.h"
#include "kernels/abi/experts.h"
#include "ops/nn/experts.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

class ExpertsLowering {
  using Argument = Dispatch::Argument;
  using Arguments = std::vector<Argument>;
  using Matrices = ExpertMatrices<SsaValue>;

  /// What a step multiplies its weights by.
  struct Input {
    SsaValue x;
    std::optional<SsaValue> norm;
    kernels::ExpertInput kind;
    int64_t columns;
  };

 public:
  ExpertsLowering(ConversionContext& context, const Node& node, const SsaValues& operands)
      : context_(context),
        node_(node),
        op_(ExpertOperands<SsaValue>::parse(operands, node.attributes)),
        tokens_(op_.x.spec.shape[0]),
        width_(op_.x.spec.shape[1]),
        experts_(op_.scores.spec.shape[1]),
        inner_width_(op_.gate.weight.spec.shape[1]),
        choices_(tokens_ * op_.used) {}

  SsaValues emit() {
    if (tokens_ > 1 || !fits_on_the_stack()) {
      Dispatch dispatch(context_);
      const Argument routes = dispatch.write(byte_buffer(kernels::routes_bytes(choices_)));
      dispatch.call_share("experts", "packlane_experts_route", routing(dispatch, routes));
      routes_ = dispatch.emit("route", 1)[0];
    }
    const SsaValue inner =
        emit_products({op_.x, op_.norm, kernels::ExpertInput::kTokens, width_}, {op_.gate, op_.up});
    const SsaValue outputs = emit_products(
        {inner, std::nullopt, kernels::ExpertInput::kChoices, inner_width_}, {op_.down});
    Dispatch dispatch(context_);
    dispatch.call_share("experts", "packlane_experts_mix",
                        {routes_in(dispatch), dispatch.read(outputs), dispatch.number(width_),
                         dispatch.read(op_.residual), dispatch.write(node_.outputs[0])});
    return dispatch.emit("mix", routes_ ? kBalancedGroups : 1);
  }

 private:
  static TensorSpec byte_buffer(size_t bytes) {
    return {{static_cast<int64_t>(bytes)}, DType::kI8};
  }

  static Argument describe_format(Dispatch& dispatch, const FormatKernels& format) {
    Argument table = dispatch.scratch(kernels::kFormatTableBytes);
    dispatch.call(format.object, format.entry("describe"), {table});
    return table;
  }

  static int64_t prepared_row_bytes(const std::vector<Matrices>& weights) {
    size_t bytes = 0;
    for (const Matrices& matrices : weights) {
      const TensorSpec& weight = matrices.weight.spec;
      bytes = std::max(
          bytes, kernels::prepared_row_bytes(FormatKernels(weight).is_dense, weight.shape[2]));
    }
    return static_cast<int64_t>(bytes);
  }

  [[nodiscard]] bool fits_on_the_stack() const {
    return prepared_row_bytes({op_.gate, op_.up, op_.down}) + kernels::routes_bytes(choices_) <=
           kMaxScratchBytes;
  }

  Arguments routing(Dispatch& dispatch, const Argument& routes) const {
    return {dispatch.read(op_.scores), dispatch.number(experts_), dispatch.number(op_.used),
            dispatch.number(tokens_),  dispatch.read(op_.span),   routes};
  }

  /// Each workgroup routes a single token for itself, which is cheaper than another dispatch.
  Argument routes_in(Dispatch& dispatch) const {
    if (routes_) {
      return dispatch.read(routes_);
    }
    Argument routes = dispatch.scratch(static_cast<int64_t>(kernels::routes_bytes(choices_)));
    Arguments arguments = routing(dispatch, routes);
    arguments.insert(arguments.end(), {dispatch.number(0), dispatch.number(1)});
    dispatch.call("experts", "packlane_experts_route", arguments);
    return routes;
  }

  Arguments reading(Dispatch& dispatch, const Input& input, bool is_needed = true) const {
    return {is_needed ? dispatch.read(input.x) : dispatch.number(0),
            is_needed ? dispatch.read(input.norm) : dispatch.number(0), dispatch.real(op_.epsilon),
            dispatch.number(static_cast<int64_t>(input.kind))};
  }

  SsaValue emit_preparation(const Input& input, const FormatKernels& format) const {
    Dispatch dispatch(context_);
    Arguments arguments = {routes_in(dispatch), describe_format(dispatch, format)};
    std::ranges::copy(reading(dispatch, input), std::back_inserter(arguments));
    const size_t bytes =
        kernels::prepared_choices_bytes(format.is_dense, choices_, experts_, input.columns);
    arguments.insert(arguments.end(),
                     {dispatch.number(input.columns), dispatch.write(byte_buffer(bytes))});
    dispatch.call_share("experts", "packlane_experts_prepare", arguments);
    return dispatch.emit("prepare", kBalancedGroups)[0];
  }

  /// One call for each weight. The first of two is the gate, which the second finds in the result.
  SsaValue emit_products(const Input& input, const std::vector<Matrices>& weights) const {
    const int64_t rows = weights[0].weight.spec.shape[1];
    Dispatch dispatch(context_);
    const Argument routes = routes_in(dispatch);
    const Argument y = dispatch.write(byte_buffer(kernels::expert_products_bytes(choices_, rows)));
    Argument activations = routes_ ? Argument{} : dispatch.scratch(prepared_row_bytes(weights));
    std::string prepared_for;
    for (const Matrices& matrices : weights) {
      const FormatKernels format(matrices.weight.spec);
      const bool is_new_format = std::exchange(prepared_for, format.object) != format.object;
      if (routes_ && is_new_format) {
        activations = dispatch.read(emit_preparation(input, format));
      }
      const auto combine =
          &matrices == weights.data() ? kernels::Combine::kNone : kernels::Combine::kSiluGate;
      Arguments arguments = {routes,
                             describe_format(dispatch, format),
                             dispatch.read(matrices.weight),
                             dispatch.read(matrices.scale),
                             dispatch.number(bytes_of_a_row(matrices.weight.spec)),
                             dispatch.number(rows),
                             dispatch.number(input.columns),
                             dispatch.number(static_cast<int64_t>(combine)),
                             y,
                             activations};
      if (!routes_) {
        std::ranges::copy(reading(dispatch, input, is_new_format), std::back_inserter(arguments));
      }
      dispatch.call_share("experts", text("packlane_experts_", product_name()), arguments);
    }
    return dispatch.emit(text("experts_", product_name()), kBalancedGroups, work(weights))[0];
  }

  [[nodiscard]] std::string_view product_name() const { return routes_ ? "matmul" : "matvec"; }

  static int64_t bytes_of_a_row(const TensorSpec& weight) {
    return stored_byte_count({weight.shape[2]}, weight.stored_encoding());
  }

  /// That of one token's experts. A batch reads more if its tokens choose differently.
  [[nodiscard]] KernelWork work(const std::vector<Matrices>& weights) const {
    KernelWork total = {text(op_.used, " experts of")};
    for (const Matrices& matrices : weights) {
      const TensorSpec& weight = matrices.weight.spec;
      const int64_t rows = op_.used * weight.shape[1];
      total.description += text(" ", storage_name(weight), " ", weight.shape);
      total.weight_bytes += rows * bytes_of_a_row(weight);
      total.weight_elements += rows * weight.shape[2];
    }
    return total;
  }

  ConversionContext& context_;
  const Node& node_;
  ExpertOperands<SsaValue> op_;
  int64_t tokens_;
  int64_t width_;
  int64_t experts_;
  int64_t inner_width_;
  int64_t choices_;
  /// Of a batch.
  std::optional<SsaValue> routes_;
};

}  // namespace

SsaValues convert_experts(ConversionContext& context, const Node& node, const SsaValues& operands) {
  return ExpertsLowering(context, node, operands).emit();
}

}  // namespace packlane
