// The ops with a recurrent state. A thread owns some elements of the state, and takes the rows of
// the batch in order, so no two threads ever touch the same element.
#include "ops/nn/recurrence.h"

#include "backends/gpu/kernels/general.h"
#include "backends/gpu/kernels/sequences.h"
#include "base/arithmetic.h"
#include "hlo/mlir_text.h"
#include "ops/nn/causal_conv.h"
#include "ops/nn/slots.h"
#include "packlane/graph/graph.h"
#include "packlane/tensor/layers.h"

namespace packlane::gpu {
namespace {

/// A workgroup takes this many columns of one head's state.
constexpr int64_t kStateColumns = 16;

/// Gives what the queries read, and the new state. `steps` are those of `recurrence_steps`.
SsaValues emit_state_updates(ConversionContext& context, const NamedOperands<SsaValue>& call,
                             const RecurrenceSizes& sizes, const SsaValues& steps) {
  Launch launch(context, {divide_up(sizes.value_size, kStateColumns), sizes.value_heads});
  const Sequences sequences(launch, sizes.batch, call["span"]);
  const Buffer y = launch.write(steps[2].spec);
  const Buffer state = launch.update(call["state"]);
  const int64_t slices = launch.threads() / kStateColumns;
  const Scalar slice = launch.thread() / kStateColumns;
  const Scalar own_column = launch.workgroup(0) * kStateColumns + launch.thread() % kStateColumns;
  const Scalar has_column = less(own_column, sizes.value_size);
  const Scalar column = minimum(own_column, sizes.value_size - 1);

  loop(0, sequences.count(), 1, [&](Scalar row) {
    const Scalar head = row * sizes.value_heads + launch.workgroup(1);
    const Scalar matrix = sequences.slot(row) * sizes.value_heads + launch.workgroup(1);
    struct Cell {
      Scalar is_own;
      Scalar place;
      Scalar query;
      Scalar key;
      Scalar value;
    };
    std::vector<Cell> cells;
    for (int64_t first = 0; first < sizes.key_size; first += slices) {
      const Scalar is_own = has_column & less(slice + first, sizes.key_size);
      const Scalar index = minimum(slice + first, sizes.key_size - 1);
      const Scalar place = (matrix * sizes.key_size + index) * sizes.value_size + column;
      const auto of_key = [&](const SsaValue& x) {
        return select(is_own, launch.read(x)[head * sizes.key_size + index], 0);
      };
      const Scalar earlier = select(is_own & less(0, sequences.position(row)), state[place], 0);
      cells.push_back({is_own, place, of_key(steps[0]), of_key(steps[1]),
                       earlier * launch.read(steps[3])[head]});
    }
    const auto read_with = [&](Scalar Cell::* vector) {
      Scalar sum = 0.0;
      for (const Cell& cell : cells) {
        sum = multiply_add(cell.*vector, cell.value, sum);
      }
      return launch.reduce("add", {sum}, slices, kStateColumns)[0];
    };
    const Scalar value = launch.read(steps[2])[head * sizes.value_size + column];
    const Scalar update = (corrects_state(call) ? value - read_with(&Cell::key) : value) *
                          launch.read(steps[4])[head];
    for (Cell& cell : cells) {
      cell.value = multiply_add(cell.key, update, cell.value);
      when(cell.is_own, [&] { state.store(cell.place, cell.value); });
    }
    const Scalar result = read_with(&Cell::query);
    when(has_column & equal(slice, 0), [&] { y.store(head * sizes.value_size + column, result); });
  });
  return launch.finish("recurrence");
}

SsaValues emit_recurrence(ConversionContext& context, const Node& node, const SsaValues& operands) {
  const NamedOperands<SsaValue> call(operands, node.attributes);
  const RecurrenceSizes sizes({specs_of(operands), node.attributes});
  // What comes before and after the state is computed as for one row of one sequence. It reads
  // neither the span nor the state.
  Attributes settings = node.attributes;
  settings.erase("batch");
  std::vector<RowOperand> inputs = row_operands(node, operands);
  inputs[call.index_of("span")].value.spec = BatchShape{}.span_spec();
  inputs[call.index_of("state")].value.spec = one_slot_of(call["state"].spec, sizes.batch.slots);

  const SsaValues steps = emit_by_rows(
      context, "recurrence_steps", sizes.batch.rows,
      [&](const Tensors& x) { return recurrence_steps({x, settings}); }, inputs);
  SsaValues results = emit_state_updates(context, call, sizes, steps);
  inputs.push_back({results[0], true});
  const auto output = [&](const Tensors& x) {
    return Tensors{recurrence_output({{x.begin(), x.end() - 1}, settings}, x.back())};
  };
  results[0] = emit_by_rows(context, "recurrence_output", sizes.batch.rows, output, inputs)[0];
  return results;
}

/// A thread takes a channel.
SsaValues emit_causal_conv(ConversionContext& context, const Node& node,
                           const SsaValues& operands) {
  const NamedOperands<SsaValue> call(operands, node.attributes);
  const int64_t channels = call["weight"].spec.shape[0];
  const int64_t taps = call["weight"].spec.shape[1];
  Launch launch(context, {divide_up(channels, profile_of(context).threads)});
  const Sequences sequences(launch, BatchShape::of(node.attributes, call["x"].spec.shape[0]),
                            call["span"]);
  const Buffer y = launch.write(node.outputs[0]);
  const Buffer state = launch.update(call["state"]);
  const Scalar channel = launch.workgroup(0) * launch.threads() + launch.thread();
  const auto step = [&](Scalar row) {
    const Scalar place = row * channels + channel;
    const auto gated_by = [&](std::string_view role, Scalar x) {
      return call.has(role) ? x * launch.read(call[role])[place] : x;
    };
    const Scalar first = sequences.slot(row) * ((taps - 1) * channels) + channel;
    Scalar sum = call.has("bias") ? launch.read(call["bias"])[channel] : 0.0;
    for (int64_t tap = 0; tap < taps; ++tap) {
      const Scalar input = tap == taps - 1 ? gated_by("input_gate", launch.read(call["x"])[place])
                                           : select(equal(sequences.position(row), 0), 0,
                                                    state[first + tap * channels]);
      sum = multiply_add(input, launch.read(call["weight"])[channel * taps + tap], sum);
      if (tap > 0) {
        state.store(first + (tap - 1) * channels, input);
      }
    }
    if (node.attributes.flag("silu")) {
      sum = evaluate_scalar(launch, [](const Tensors& x) { return Tensors{silu(x[0])}; }, {sum});
    }
    y.store(place, gated_by("output_gate", sum));
  };
  when(less(channel, channels), [&] { loop(0, sequences.count(), 1, step); });
  return launch.finish("causal_conv");
}

}  // namespace

std::vector<Kernel> recurrence_kernels() {
  return {{&kDeltaRuleOp, emit_recurrence},
          {&kSelectiveScanOp, emit_recurrence},
          {&kCausalConvOp, emit_causal_conv}};
}

}  // namespace packlane::gpu
