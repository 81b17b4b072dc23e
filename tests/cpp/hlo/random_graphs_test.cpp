// Seeded random graphs over ops, encodings and block orders: compiled, they give the eager result.
#include "base/text.h"
#include "comparison.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

/// Makes the next matrix from those so far. Steps are continuous, so that rounding cannot flip a
/// choice, and keep values of ordinary size.
struct Step {
  std::string name;
  std::function<Tensor(const Tensors& values)> apply;
};

class GraphMaker {
 public:
  explicit GraphMaker(uint32_t seed) : random_(seed) {
    values_.push_back(random_.floats({random_.integer(1, 4), pick(Shape{32, 96, 256})}));
  }

  void add_to(Comparison& cases, int step_count, double tolerance) {
    std::vector<Step> steps;
    std::vector<std::string> names;
    for (int i = 0; i < step_count; ++i) {
      steps.push_back(next_step());
      names.push_back(steps.back().name);
      values_.push_back(steps.back().apply(values_));
    }
    const Function function = [steps](Tensors values) {
      for (const Step& step : steps) {
        values.push_back(step.apply(values));
      }
      return values.back();
    };
    cases.add(text(values_[0].shape(), ": ", join(names, "; ")), {values_[0]}, function, tolerance);
  }

 private:
  template <class T>
  T pick(const std::vector<T>& choices) {
    return choices[random_.integer(0, static_cast<int>(choices.size()) - 1)];
  }

  /// Of any format that fits, in any order or in none.
  Tensor weight(const Shape& shape) {
    std::vector<const Format*> formats = all_formats();
    std::erase_if(formats,
                  [&](const Format* format) { return !format->encoding.divides_rows(shape); });
    const Tensor stored = random_.weight(*pick(formats), shape);
    return random_.integer(0, 1) == 0 ? stored : in_order(stored, pick(sample_orders()));
  }

  Step next_step() {
    switch (random_.integer(0, 7)) {
      case 0:
        return activation();
      case 1:
        return combination();
      case 2:
        return normalisation();
      case 3:
        return look_up();
      case 4:
        return gated_product();
      default:
        return product();
    }
  }

  Step activation() {
    const std::vector<Step> steps = {
        {"silu", [](const Tensors& values) { return silu(values.back()); }},
        {"gelu", [](const Tensors& values) { return gelu(values.back()); }},
        {"leaky_relu", [](const Tensors& values) { return leaky_relu(values.back(), 0.3); }},
        {"softmax", [](const Tensors& values) { return softmax(tanh(values.back())) * 32; }}};
    return pick(steps);
  }

  /// With an earlier value, which gives that value a second reader.
  Step combination() {
    const int other = random_.integer(0, static_cast<int>(values_.size()) - 1);
    if (values_[other].shape() == values_.back().shape()) {
      return {text("add value ", other),
              [other](const Tensors& values) { return values.back() + values[other]; }};
    }
    return {text("append value ", other),
            [other](const Tensors& values) { return concat({values.back(), values[other]}, 1); }};
  }

  Step normalisation() {
    const Tensor gain = weight({values_.back().size(1)});
    return {"rms_norm with " + to_string(gain.spec()),
            [gain](const Tensors& values) { return rms_norm(values.back(), gain, 1e-3); }};
  }

  Step look_up() {
    const Tensor table = weight({13, values_.back().size(1)});
    const Tensor ids = cast(random_.floats({values_.back().size(0)}, 0, 13), DType::kI32);
    return {"gather from " + to_string(table.spec()),
            [=](const Tensors& values) { return values.back() + gather(table, ids); }};
  }

  Step gated_product() {
    const Shape shape = {pick(Shape{20, 64}), values_.back().size(1)};
    const Tensor gate = weight(shape);
    const Tensor up = weight(shape);
    return {text("gate with ", to_string(gate.spec()), " and ", to_string(up.spec())),
            [=](const Tensors& values) {
              const Tensor x = values.back() / static_cast<double>(shape[1]);
              return silu(linear(x, gate)) * linear(x, up) * static_cast<double>(shape[1]);
            }};
  }

  /// With some rows of a weight, or all of them.
  Step product() {
    const int64_t rows = pick(Shape{7, 32, 96, 256});
    const int64_t columns = values_.back().size(1);
    const int64_t first = pick(Shape{0, 0, 3, 8});
    const Tensor matrix = weight({first + rows, columns});
    const std::optional<Tensor> bias =
        random_.integer(0, 1) == 0 ? std::optional(random_.floats({rows})) : std::nullopt;
    return {text("linear from row ", first, " of ", to_string(matrix.spec())),
            [=](const Tensors& values) {
              const Tensor x = values.back() / std::sqrt(static_cast<double>(columns));
              return linear(x, slice(matrix, 0, first, first + rows), bias);
            }};
  }

  RandomTensors random_;
  Tensors values_;
};

void check_graphs(const Target& target, uint32_t first_seed, double tolerance) {
  constexpr uint32_t kGraphs = 6;
  constexpr int kSteps = 4;
  Comparison cases;
  for (uint32_t seed = first_seed; seed < first_seed + kGraphs; ++seed) {
    GraphMaker(seed).add_to(cases, kSteps, tolerance);
  }
  cases.check(target);
}

TEST(portable_graphs_match_eager) {
  check_graphs(TargetOptimizers::find("generic"), 100, 1e-4);
}

TEST(tuned_graphs_match_eager) {
  // A product with 8-bit activations errs by up to 2% of its peak, and four independent ones by
  // twice that.
  check_graphs(tuned_target(), 200, 0.04);
}

TEST(gpu_graphs_match_eager) {
  skip_unless_slow_tests_run();
  check_graphs(vulkan_target(), 300, 1e-4);
}

}  // namespace
}  // namespace packlane::testing
