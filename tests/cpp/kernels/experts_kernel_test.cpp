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
  ExpertKernels(const KernelLibrary& library, Experts op, size_t groups)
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
    const float* x;
    const float* norm;
    ExpertInput input;
  };

  [[nodiscard]] std::vector<float> run(size_t first, size_t tokens, const int32_t* span) const {
    const size_t experts = op_.scores.size(1);
    const size_t width = op_.x.size(1);
    const size_t choices = tokens * op_.used;
    std::vector<float> routes = room_of(kernels::routes_bytes(choices));
    call<kernels::RouteExperts>("route", floats_at(op_.scores, first * experts), experts, op_.used,
                                tokens, span, routes.data());
    auto inner = room_of(kernels::expert_products_bytes(choices, op_.gate.weight.size(1)));
    const Step up = {routes.data(), tokens, floats_at(op_.x, first * width), floats_at(op_.norm),
                     ExpertInput::kTokens};
    multiply(up, op_.gate, kernels::Combine::kNone, inner.data());
    multiply(up, op_.up, kernels::Combine::kSiluGate, inner.data());
    auto outputs = room_of(kernels::expert_products_bytes(choices, width));
    multiply({routes.data(), tokens, inner.data(), nullptr, ExpertInput::kChoices}, op_.down,
             kernels::Combine::kNone, outputs.data());
    std::vector<float> y = room_of(tokens * width * sizeof(float));
    call<kernels::MixExperts>("mix", routes.data(), outputs.data(), width,
                              floats_at(op_.residual, first * width), y.data());
    return y;
  }

  void multiply(const Step& step, const ExpertMatrices<Tensor>& matrices, kernels::Combine combine,
                float* y) const {
    const TensorSpec& spec = matrices.weight.spec();
    const bool is_dense = spec.stored_encoding().is_per_element();
    const TensorData data =
        matrices.weight.data().reordered(is_dense ? BlockOrder::row_major() : tuned_feed_order());
    const auto* weight = reinterpret_cast<const uint8_t*>(data.bytes().view.data());
    const size_t columns = spec.shape[2];
    const size_t row_bytes = stored_byte_count({spec.shape[2]}, spec.stored_encoding());
    const auto epsilon = static_cast<float>(op_.epsilon);
    const auto input = static_cast<size_t>(step.input);
    std::vector<float> format = room_of(kernels::kFormatTableBytes);
    library_.find<kernels::DescribeFormat>(kernel_object_for(spec).value_or("") +
                                           "_describe")(format.data());
    if (step.tokens == 1) {
      std::vector<float> row = room_of(kernels::prepared_row_bytes(is_dense, columns));
      call<kernels::MatvecExperts>("matvec", step.routes, format.data(), weight,
                                   floats_at(matrices.scale), row_bytes, spec.shape[1], columns,
                                   static_cast<size_t>(combine), y, row.data(), step.x, step.norm,
                                   epsilon, input);
      return;
    }
    std::vector<float> rows = room_of(
        kernels::prepared_choices_bytes(is_dense, step.tokens * op_.used, spec.shape[0], columns));
    call<kernels::PrepareExperts>("prepare", step.routes, format.data(), step.x, step.norm, epsilon,
                                  input, columns, rows.data());
    call<kernels::MatmulExperts>("matmul", step.routes, format.data(), weight,
                                 floats_at(matrices.scale), row_bytes, spec.shape[1], columns,
                                 static_cast<size_t>(combine), y, rows.data());
  }

  template <class Function, class... Arguments>
  void call(const std::string& name, Arguments... arguments) const {
    auto* function = library_.find<Function>("experts_" + name);
    for (size_t group = 0; group < groups_; ++group) {
      function(arguments..., group, groups_);
    }
  }

  const KernelLibrary& library_;
  Experts op_;
  size_t groups_;
};

void check_experts(const Experts& op, double tolerance, size_t groups) {
  const Tensor expected = mix_experts(op);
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
  Experts op = with_unchosen_spoiled_expert(random_experts(random, sizes), 2);
  op.gate.scale = op.up.scale = op.down.scale = op.norm = op.residual = std::nullopt;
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
  Experts op = random_experts(random, {4, 4, 2, 5, 3, {"F32", "F32", "F32"}});
  op.scores = Tensor({4, 4}, std::vector<float>{7, 7, 7, 7, 0, 1, 0, 0, -kInfinity, -kInfinity,
                                                -kInfinity, 2, 3e38F, -3e38F, 0, 3e38F});
  check_experts(op, 1e-4, 2);

  op.scores =
      Tensor({4, 4}, std::vector<float>{kNan, kNan, kNan, kNan, 1, 2, 3, kNan, 0, kInfinity, 0, 0,
                                        -kInfinity, -kInfinity, -kInfinity, -kInfinity});
  const auto is_nan = [](float value) { return std::isnan(value); };
  CHECK(std::ranges::all_of(mix_experts(op).to_floats(), is_nan));
  for_each_instruction_set([&](const KernelLibrary& library) {
    CHECK(std::ranges::all_of(ExpertKernels(library, op, 2).batch(), is_nan));
  });
}

}  // namespace
}  // namespace packlane::testing
