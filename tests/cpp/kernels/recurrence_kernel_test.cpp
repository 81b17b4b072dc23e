// The tuned convolution and recurrences against the eager ops.
#include <numeric>

#include "check.h"
#include "kernel_calls.h"
#include "kernels/abi/recurrence.h"
#include "ops/nn/causal_conv.h"
#include "ops/nn/recurrence.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

constexpr int32_t kTokens = 21;
constexpr size_t kSlots = 3;

/// An op that keeps a state, with the inputs of one whole sequence.
struct StatefulOp {
  std::string name;
  /// [kTokens, width] each.
  Tensors inputs;
  /// Of one slot.
  Shape state_shape;
  std::function<Tensors(const Tensors& inputs, const Tensor& state, const Batch& batch)> eager;
  std::function<void(const KernelLibrary& library, const Tensors& inputs, float* y, float* state,
                     const kernels::Sequences& batch)>
      kernel;
};

StatefulOp convolution(int64_t channels, int64_t taps, bool is_gated) {
  RandomTensors random(1);
  const Tensor weight = random.floats({channels, taps});
  const auto bias = is_gated ? std::nullopt : std::optional(random.floats({channels}));
  const auto gate = [is_gated](const Tensor& x) {
    return is_gated ? std::optional(x) : std::nullopt;
  };
  const Shape rows = {kTokens, channels};
  return {"convolution",
          {random.floats(rows), random.floats(rows), random.floats(rows)},
          {taps - 1, channels},
          [=](const Tensors& in, const Tensor& state, const Batch& batch) {
            return causal_conv(in[0], {weight, bias, !is_gated, gate(in[1]), gate(in[2])}, state,
                               batch);
          },
          [=](const KernelLibrary& library, const Tensors& in, float* y, float* state,
              const kernels::Sequences& batch) {
            library.run(kernels::CausalConv{floats_at(in[0]), floats_at(weight), floats_at(bias),
                                            floats_at(gate(in[1])), floats_at(gate(in[2])), y,
                                            state, static_cast<size_t>(channels),
                                            static_cast<size_t>(taps), size_t{!is_gated}, batch},
                        3);
          }};
}

enum class Rule : uint8_t { kDelta, kTiledDelta, kSelectiveScan };

StatefulOp recurrence(Rule rule, int64_t key_size, int64_t value_size) {
  constexpr int64_t kKeyHeads = 2;
  constexpr int64_t kHeads = 6;
  constexpr double kEpsilon = 0.01;
  RandomTensors random(2);
  const int64_t keys = kKeyHeads * key_size;
  const int64_t values = kHeads * value_size;
  const Tensor step_bias = random.floats({kHeads});
  const Tensor rate = random.floats({kHeads}, -0.5F, -0.01F);
  const Tensor norm = random.floats({value_size}, 0.5F, 2);
  const Tensor skip = random.floats({kHeads});
  const bool is_delta = rule != Rule::kSelectiveScan;
  const bool tiles = rule == Rule::kTiledDelta;
  return {is_delta ? "delta rule" : "selective scan",
          {random.floats({kTokens, 2 * keys + values}), random.floats({kTokens, kHeads}),
           random.floats({kTokens, values}), random.floats({kTokens, kHeads})},
          {kHeads, key_size, value_size},
          [=](const Tensors& in, const Tensor& state, const Batch& batch) {
            const RecurrenceInputs inputs = {in[0], in[1], step_bias, rate, in[2], state};
            return is_delta ? delta_rule(inputs, {in[3], norm, kEpsilon, tiles}, batch)
                            : selective_scan(inputs, skip, batch);
          },
          [=](const KernelLibrary& library, const Tensors& in, float* y, float* state,
              const kernels::Sequences& batch) {
            library.run(
                kernels::Recurrence{.queries = floats_at(in[0], is_delta ? 0 : values + keys),
                                    .keys = floats_at(in[0], is_delta ? keys : values),
                                    .values = floats_at(in[0], is_delta ? 2 * keys : 0),
                                    .stride = static_cast<size_t>(in[0].size(1)),
                                    .steps = floats_at(in[1]),
                                    .step_bias = floats_at(step_bias),
                                    .decay_rate = floats_at(rate),
                                    .gate = floats_at(in[2]),
                                    .beta = is_delta ? floats_at(in[3]) : nullptr,
                                    .norm = is_delta ? floats_at(norm) : nullptr,
                                    .skip = is_delta ? nullptr : floats_at(skip),
                                    .y = y,
                                    .state = state,
                                    .epsilon = kEpsilon,
                                    .key_heads = kKeyHeads,
                                    .value_heads = kHeads,
                                    .key_size = static_cast<size_t>(key_size),
                                    .value_size = static_cast<size_t>(value_size),
                                    .tiles_key_heads = size_t{tiles},
                                    .batch = batch},
                4);
          }};
}

/// Feeds rows of the op's sequence to the kernel. The states start as NaN, which position 0 clears.
class KernelRun {
 public:
  KernelRun(const KernelLibrary& library, const StatefulOp& op)
      : library_(library), op_(op), width_(op.inputs[2].size(1)) {
    Shape shape = op.state_shape;
    shape[0] *= kSlots;
    states_ = full(shape, std::nan("")).to_floats();
  }

  /// One padding row follows the rows at `positions`, and must be left alone.
  std::vector<float> feed(std::vector<int32_t> slots, std::vector<int32_t> positions,
                          kernels::SpanKind kind) {
    std::vector<int32_t> span = {positions[0], static_cast<int32_t>(positions.size())};
    slots.resize(positions.size() + 1, slots[0]);
    positions.push_back(0);
    span.insert(span.end(), slots.begin(), slots.end());
    span.insert(span.end(), positions.begin(), positions.end());
    Tensors inputs;
    for (const Tensor& input : op_.inputs) {
      inputs.push_back(gather(input, Tensor({std::ssize(positions)}, positions)));
    }
    std::vector<float> y(positions.size() * width_, kUntouched);
    op_.kernel(library_, inputs, y.data(), states_.data(),
               {{positions.size(), span.data()}, kind, kSlots});
    CHECK_EQ(std::ranges::count(y, kUntouched), width_);
    y.resize(y.size() - width_);
    return y;
  }

  std::vector<float> batch(int32_t slot, int32_t first, int32_t end) {
    std::vector<int32_t> positions(end - first);
    std::iota(positions.begin(), positions.end(), first);
    return feed({slot}, positions, kernels::SpanKind::kOneSlot);
  }

  [[nodiscard]] std::vector<float> state(int64_t slot) const {
    const auto size = static_cast<int64_t>(states_.size() / kSlots);
    return {states_.begin() + slot * size, states_.begin() + (slot + 1) * size};
  }

 private:
  const KernelLibrary& library_;
  const StatefulOp& op_;
  int64_t width_;
  std::vector<float> states_;
};

void for_each_op(const std::function<void(const KernelLibrary&, const StatefulOp&)>& body) {
  for_each_instruction_set([&body](const KernelLibrary& library) {
    for (const StatefulOp& op :
         {convolution(40, 4, false), convolution(136, 3, true), convolution(8, 2, false),
          recurrence(Rule::kDelta, 16, 40), recurrence(Rule::kTiledDelta, 24, 72),
          recurrence(Rule::kSelectiveScan, 32, 24)}) {
      const check::Context context(op.name + " of " + to_string(op.state_shape));
      body(library, op);
    }
  });
}

TEST(recurrent_kernels_match_the_eager_ops) {
  for_each_op([](const KernelLibrary& library, const StatefulOp& op) {
    const Batch batch = {{kTokens}, Tensor({2}, std::vector<int32_t>{0, kTokens})};
    const Tensors expected = op.eager(op.inputs, full(op.state_shape, 7), batch);
    KernelRun run(library, op);
    CHECK_CLOSE(run.batch(1, 0, kTokens), expected[0].to_floats(), 2e-5);
    CHECK_CLOSE(run.state(1), expected[1].to_floats(), 2e-5);
  });
}

TEST(recurrent_kernels_give_the_same_bits_in_any_batches_and_slots) {
  for_each_op([](const KernelLibrary& library, const StatefulOp& op) {
    KernelRun whole(library, op);
    const Tensor y({kTokens, op.inputs[2].size(1)}, whole.batch(0, 0, kTokens));
    const auto rows = [&y](const std::vector<int32_t>& positions) {
      return gather(y, Tensor({std::ssize(positions)}, positions)).to_floats();
    };
    KernelRun run(library, op);
    run.batch(0, 0, 9);
    CHECK_CLOSE(run.batch(2, 0, 1), rows({0}), 0);
    const std::vector<int32_t> positions = {1, 0, 9, 2, 10, 3};
    CHECK_CLOSE(run.feed({2, 1, 0, 2, 0, 2}, positions, kernels::SpanKind::kAnySlots),
                rows(positions), 0);
    run.batch(2, 4, kTokens);
    CHECK_CLOSE(run.state(2), whole.state(0), 0);
  });
}

}  // namespace
}  // namespace packlane::testing
