// The tuned kernels for experts, called as a module calls them, against the eager op.
#include "base/text.h"
#include "kernel_calls.h"
#include "kernels/abi/experts.h"
#include "random_experts.h"

namespace packlane::testing {
namespace {

using kernels::ExpertInput;

/// Room of exactly this size, so that a sanitizer sees any access past it.
std::vector<float> room_of(size_t bytes) {
  std::vector<float> room(bytes / sizeof(float), kUntouched);
  return room;
}

class ExpertKernels {
 public:
  ExpertKernels(const KernelLibrary& library, ExpertLayer op, size_t groups)
      : library_(library), op_(std::move(op)), groups_(groups) {}

  [[nodiscard]] std::vector<float> batch(const int32_t* span = nullptr) const {
    return run(0, op_.x.size(0), span);
  }

  [[nodiscard]] std::vector<float> stepwise() const {
    std::vector<float> all;
    for (int64_t token = 0; token < op_.x.size(0); ++token) {
      const std::vector<float> row = run(token, 1, nullptr);
      all.insert(all.end(), row.begin(), row.end());
    }
    return all;
  }

 private:
  struct Step {
    const void* routes;
    size_t tokens;
    kernels::ExpertRows input;
  };

  [[nodiscard]] std::vector<float> run(size_t first, size_t tokens, const int32_t* span) const {
    const size_t experts = op_.scores.size(1);
    const size_t width = op_.x.size(1);
    const size_t choices = tokens * op_.routing.used;
    std::vector<float> routes = room_of(kernels::routes_bytes(choices));
    const RoutingOptions& routing = op_.routing;
    library_.run(kernels::RouteExperts{floats_at(op_.scores, first * experts),
                                       floats_at(op_.selection_bias),
                                       experts,
                                       static_cast<size_t>(routing.used),
                                       size_t{routing.is_sigmoid},
                                       size_t{routing.normalizes},
                                       routing.scale,
                                       static_cast<size_t>(routing.groups),
                                       static_cast<size_t>(routing.used_groups),
                                       static_cast<size_t>(routing.group_leaders),
                                       {tokens, span},
                                       routes.data()},
                 1);
    const size_t inner_width = op_.up.weight.size(1);
    auto inner = room_of(kernels::expert_products_bytes(choices, inner_width));
    const kernels::NormedRows rows = {floats_at(op_.x, first * width), floats_at(op_.norm), nullptr,
                                      ExpertLayer::kEpsilon, width};
    const Step up = {routes.data(), tokens, {rows, ExpertInput::kTokens}};
    if (op_.gate) {
      multiply(up, *op_.gate, kernels::Combine::kNone, inner.data());
    }
    multiply(up, op_.up, op_.gate ? kernels::Combine::kGate : kernels::Combine::kActivate,
             inner.data());
    auto outputs = room_of(kernels::expert_products_bytes(choices, width));
    const Step down = {routes.data(),
                       tokens,
                       {{inner.data(), nullptr, nullptr, 0, inner_width}, ExpertInput::kChoices}};
    multiply(down, op_.down, kernels::Combine::kNone, outputs.data());
    std::vector<float> y = room_of(tokens * width * sizeof(float));
    library_.run(kernels::MixExperts{routes.data(), outputs.data(), width,
                                     floats_at(op_.residual, first * width), y.data()},
                 groups_);
    return y;
  }

  void multiply(const Step& step, const ExpertMatrices<Tensor>& matrices, kernels::Combine combine,
                float* y) const {
    const TensorSpec& spec = matrices.weight.spec();
    const FormatKernels tuned(spec);
    const TensorData data = matrices.weight.data().reordered(
        tuned.is_dense ? BlockOrder::row_major() : tuned_feed_order());
    const size_t rows = spec.shape[1];
    const size_t columns = spec.shape[2];
    std::vector<float> format = room_of(kernels::kFormatTableBytes);
    library_.run(kernels::DescribeFormat{format.data()}, 1, tuned.object + "_");
    const kernels::ExpertProduct product = {
        .routes = step.routes,
        .format = format.data(),
        .weight = reinterpret_cast<const uint8_t*>(data.bytes().view.data()),
        .row_bytes =
            static_cast<size_t>(stored_byte_count({spec.shape[2]}, spec.stored_encoding())),
        .expert_rows = rows,
        .columns = columns,
        .output = {floats_at(matrices.scale), floats_at(matrices.bias), y, combine, op_.activation,
                   y, rows}};
    if (step.tokens == 1) {
      std::vector<float> row = room_of(kernels::prepared_row_bytes(tuned.is_dense, columns));
      library_.run(kernels::MatvecExperts{product, step.input, row.data()}, groups_);
      return;
    }
    std::vector<float> prepared = room_of(kernels::prepared_choices_bytes(
        tuned.is_dense, step.tokens * op_.routing.used, spec.shape[0], columns));
    library_.run(kernels::PrepareExperts{step.routes, format.data(), step.input, prepared.data()},
                 groups_);
    library_.run(kernels::MatmulExperts{product, prepared.data()}, groups_);
  }

  const KernelLibrary& library_;
  ExpertLayer op_;
  size_t groups_;
};

void check_experts(const ExpertLayer& op, double tolerance, size_t groups) {
  const Tensor expected = op.result();
  for_each_instruction_set([&](const KernelLibrary& library) {
    const std::vector<float> stepwise = ExpertKernels(library, op, groups).stepwise();
    CHECK_CLOSE(stepwise, expected.to_floats(), tolerance * peak_of(expected));
    CHECK_CLOSE(ExpertKernels(library, op, groups + 2).batch(), stepwise, 0);
  });
}

TEST(expert_kernels_match_the_op_on_ragged_shapes) {
  RandomTensors random(1);
  size_t groups = 1;
  for (const ExpertSizes& sizes : {ExpertSizes{2, 1, 1, 3, 1, {"F32", "F32", "F32"}},
                                   ExpertSizes{9, 7, 3, 13, 37, {"F16", "BF16", "F32"}},
                                   ExpertSizes{5, 4, 4, 64, 43, {"Q8_0", "Q4_1", "F16"}},
                                   ExpertSizes{7, 5, 2, 35, 96, {"F32", "F16", "Q5_0"}},
                                   ExpertSizes{3, 130, 8, 32, 32, {"Q4_0", "Q4_0", "Q8_0"}},
                                   ExpertSizes{263, 2, 2, 32, 64, {"Q8_0", "F16", "Q4_0"}}}) {
    const check::Context context(text(sizes.tokens, " tokens and ", sizes.experts, " experts"));
    check_experts(random_experts(random, sizes), sizes.tuned_tolerance(), groups);
    groups += 3;
  }
}

TEST(expert_kernels_take_every_way_of_routing_and_biases) {
  RandomTensors random(5);
  const ExpertSizes sizes = {9, 12, 3, 13, 21, {"F32", "F16", "F32"}};
  ExpertLayer op = random_experts(random, sizes);
  op.up.bias = random.floats({sizes.experts, sizes.inner_width});
  op.down.bias = random.floats({sizes.experts, sizes.width});
  op.activation = Activation::kClampedSwiglu;
  for (const RoutingOptions& routing :
       {RoutingOptions{3, false, false, 2.5}, RoutingOptions{3, true},
        RoutingOptions{3, true, false, 1, 4, 2}, RoutingOptions{3, false, false, 1, 4, 2, 1}}) {
    op.routing = routing;
    check_experts(op, sizes.tuned_tolerance(), 3);
    op.selection_bias = random.floats({sizes.experts});
  }
  op.gate = std::nullopt;
  op.activation = Activation::kReluSquared;
  check_experts(op, sizes.tuned_tolerance(), 2);
}

TEST(expert_kernels_take_every_format) {
  RandomTensors random(2);
  for (const Format* format : all_formats()) {
    const int64_t width = std::max<int64_t>(32, format->encoding.block_elements());
    const TensorSpec stack = {{3, 11, width}, format->dtype};
    if (kernel_object_for(stack.with_tensor_encoding(format->encoding))) {
      const check::Context context(format->name);
      const ExpertSizes sizes = {4, 3, 2, width, 11, {format->name, format->name, "F32"}};
      check_experts(random_experts(random, sizes), sizes.tuned_tolerance(), 2);
    }
  }
}

TEST(expert_kernels_use_no_other_expert_and_no_padding_row) {
  RandomTensors random(3);
  const ExpertSizes sizes = {6, 5, 2, 64, 21, {"Q8_0", "Q4_0", "F32"}};
  ExpertLayer op = with_unchosen_spoiled_expert(random_experts(random, sizes), 2);
  op.gate->scale = op.up.scale = op.down.scale = op.norm = op.residual = std::nullopt;
  check_experts(op, sizes.tuned_tolerance(), 3);
  for_each_instruction_set([&](const KernelLibrary& library) {
    const ExpertKernels tuned(library, op, 3);
    for (const int32_t count : {-3, 0, 1, 5, 99}) {
      const int32_t span[] = {40, count};
      std::vector<float> expected = tuned.batch();
      std::fill(expected.begin() + std::clamp<int64_t>(count, 0, sizes.tokens) * sizes.width,
                expected.end(), kUntouched);
      CHECK_CLOSE(tuned.batch(span), expected, 0);
    }
  });
}

TEST(expert_kernels_route_ties_and_wild_scores_as_the_op_does) {
  constexpr float kInfinity = std::numeric_limits<float>::infinity();
  RandomTensors random(4);
  ExpertLayer op = random_experts(random, {4, 4, 2, 5, 3, {"F32", "F32", "F32"}});
  op.scores = Tensor({4, 4}, std::vector<float>{7, 7, 7, 7, 0, 1, 0, 0, -kInfinity, -kInfinity,
                                                -kInfinity, 2, 3e38F, -3e38F, 0, 3e38F});
  check_experts(op, 1e-4, 2);

  op.scores =
      Tensor({4, 4}, std::vector<float>{kNan, kNan, kNan, kNan, 1, 2, 3, kNan, 0, kInfinity, 0, 0,
                                        -kInfinity, -kInfinity, -kInfinity, -kInfinity});
  const auto is_nan = [](float value) { return std::isnan(value); };
  CHECK(std::ranges::all_of(op.result().to_floats(), is_nan));
  for_each_instruction_set([&](const KernelLibrary& library) {
    CHECK(std::ranges::all_of(ExpertKernels(library, op, 2).batch(), is_nan));
  });
}

}  // namespace
}  // namespace packlane::testing
