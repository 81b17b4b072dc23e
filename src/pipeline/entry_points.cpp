#include "pipeline/entry_points.h"

#include <algorithm>

#include "ops/nn/slots.h"
#include "packlane/tensor/ops.h"
#include "tensor/recorder.h"

namespace packlane {
namespace {

/// Logits for a whole batch would take hundreds of megabytes.
constexpr int64_t kHeadRows = 64;
/// The rows that `decode_rows` has for drafts, beyond one for each slot.
constexpr int64_t kDraftRows = 15;
/// `embed_texts` takes up to this many texts, of up to this many tokens each, in this many rows.
constexpr int64_t kShortTexts = 16;
constexpr int64_t kShortTextTokens = 64;
constexpr int64_t kShortTextRows = 256;

/// The trace of one entry point, with the model's states.
class EntryTrace {
 public:
  /// `prefix` sets these states apart from others of the same names in the module.
  EntryTrace(const std::string& name, const std::vector<StateSpec>& specs,
             const std::string& prefix = "")
      : trace_(name) {
    for (const StateSpec& state : specs) {
      states.emplace(state.name,
                     StateValue{trace_.state(prefix + state.name, state.spec), state.kind});
    }
    initial_ = states;
  }

  Tensor input(const std::string& name, const Shape& shape, DType dtype = DType::kI32) {
    return trace_.input(TensorSpec{shape, dtype}.with_identity(name));
  }

  Batch batch(const BatchShape& shape) { return {shape, input("span", shape.span_spec().shape)}; }

  Graph finish(const Tensors& outputs) {
    for (const auto& [name, state] : states) {
      if (TensorAccess::slot(state.tensor) != TensorAccess::slot(initial_.at(name).tensor)) {
        trace_.update(initial_.at(name).tensor, state.tensor);
      }
    }
    return build_graph(trace_.finish(outputs));
  }

  StateValues states;

 private:
  Trace trace_;
  StateValues initial_;
};

BatchShape one_sequence(const ModelProgram& program, int64_t rows) {
  return {rows, program.slots() > 1 ? BatchKind::kOneSlot : BatchKind::kSequence, program.slots()};
}

/// The text's vector under each pooling, [3, width].
Tensor pooled(const Tensor& x, const Batch& batch) {
  const Tensor count = slice(batch.span, 0, 1, 2);
  // Padding rows may hold anything, NaN included.
  const Tensor valid = select(reshape(less(iota(x.size(0)), count), {-1, 1}), x, 0.0);
  const Tensor mean = reduce_sum(valid, {0}, true) / cast(count, DType::kF32);
  const Tensor first = slice(x, 0, 0, 1);
  const Tensor last = gather(x, count - 1);
  return concat({mean, first, last}, 0);
}

Tensors with_unit_vectors(const Tensor& vectors) {
  const Tensor length = sqrt(reduce_sum(vectors * vectors, {1}, true));
  return {vectors, vectors / maximum(length, 1e-30)};
}

/// A reranker's scores, or an embedding under each pooling and the same at length 1.
Tensors results_for_a_text(const Model& model, const Tensors& hidden, models::Pass& pass) {
  const Tensor all = pooled(model.finish(hidden, pass), pass.batch);
  if (model.task == Task::kRank) {
    constexpr std::array<std::string_view, 3> kPoolings = {"mean", "cls", "last"};
    const int64_t row = std::ranges::find(kPoolings, model.pooling) - kPoolings.begin();
    return {model.pooled_head(slice(all, 0, row, row + 1), pass)};
  }
  return with_unit_vectors(model.pooled_head(all, pass));
}

/// Each text has a slot of a small cache, and is pooled in the same way wherever its rows lie. So
/// its vectors do not depend on the texts beside it.
Graph trace_short_texts(const ModelProgram& program) {
  const Model& model = program.model();
  const int64_t longest = std::min(kShortTextTokens, program.context());
  EntryTrace trace("embed_texts", allocate_states(model.states, {longest, longest, kShortTexts}),
                   "texts.");
  const Tensor tokens = trace.input("tokens", {kShortTextRows});
  // For each text, its rows and then -1.
  const Tensor rows = trace.input("rows", {kShortTexts, longest});
  const BatchShape shape = {kShortTextRows, BatchKind::kAnySlots, kShortTexts};
  models::Pass pass = {trace.batch(shape), trace.states, program.context()};
  const Tensor x = model.finish(model.hidden(tokens, pass), pass);

  const Tensor is_valid = unsqueeze(greater_equal(rows, 0), 2);
  const Tensor counts = maximum(reduce_sum(cast(is_valid, DType::kF32), {1}, true), 1.0);
  const Tensor mean = reduce_sum(select(is_valid, gather(x, rows), 0.0), {1}, true) / counts;
  const Tensor first = gather(x, slice(rows, 1, 0, 1));
  const Tensor last = gather(x, reduce_max(rows, {1}, true));
  const Tensor all = reshape(concat({mean, first, last}, 1), {-1, x.size(1)});
  return trace.finish(with_unit_vectors(model.pooled_head(all, pass)));
}

/// Gives the logits of every row, and if asked the hidden states that they come from.
Graph trace_step(const ModelProgram& program, const std::string& name, const BatchShape& shape,
                 bool gives_hidden = false) {
  const Model& model = program.model();
  EntryTrace trace(name, program.states());
  const Tensor tokens = trace.input("tokens", {shape.rows});
  models::Pass pass = {trace.batch(shape), trace.states, program.context()};
  const Tensor last = model.last_hidden(model.hidden(tokens, pass), pass);
  if (model.prediction_head) {
    model.prediction_head->follow(model.embedding(tokens, pass), last, pass);
  }
  const Tensor logits = model.head(last, pass);
  return trace.finish(gives_hidden ? Tensors{logits, last} : Tensors{logits});
}

Graph trace_draft(const ModelProgram& program, int64_t width) {
  const Model& model = program.model();
  EntryTrace trace("draft", program.states());
  const Tensor token = trace.input("tokens", {1});
  const Tensor earlier = trace.input("hidden", {1, width}, DType::kF32);
  models::Pass pass = {trace.batch(one_sequence(program, 1)), trace.states, program.context()};
  const Tensor hidden = model.prediction_head->predict(model.embedding(token, pass), earlier, pass);
  return trace.finish({model.head(hidden, pass), hidden});
}

/// Whether the back end's kernels take every op that they could. Only then does a row have the same
/// bits in any batch, and padding cost nothing.
bool is_wholly_tuned(const Graph& graph, const Backend& backend) {
  return backend.skips_padding && std::ranges::none_of(graph.nodes, [&](const Node& node) {
           const Kernel* kernel = backend.find(node.op);
           return kernel != nullptr && kernel->obstacle != nullptr &&
                  kernel->obstacle(graph.input_specs(node), node.attributes);
         });
}

Graph trace_copy_slot(const std::vector<StateSpec>& states, int64_t slots) {
  EntryTrace trace("copy_slot", states);
  const Tensor places = trace.input("places", {3});
  for (auto& [name, state] : trace.states) {
    state.tensor = copy_slot(state.tensor, places, slots, state.kind == StateKind::kPositional);
  }
  return trace.finish({});
}

Graph trace_save_state(const std::vector<StateSpec>& states, int64_t slots) {
  EntryTrace trace("save_state", states);
  const Tensor slot = reshape(trace.input("slot", {1}), {});
  Tensors values;
  for (const auto& [name, state] : trace.states) {
    values.push_back(read_slot(state.tensor, slots, slot));
  }
  return trace.finish(values);
}

Graph trace_load_state(const std::vector<StateSpec>& states, int64_t slots, const Graph& save) {
  EntryTrace trace("load_state", states);
  Tensors values;
  for (const Value saved : save.outputs) {
    values.push_back(
        trace.input(text("saved.", values.size()), save.spec(saved).shape, save.spec(saved).dtype));
  }
  const Tensor slot = reshape(trace.input("slot", {1}), {});
  auto value = values.begin();
  for (auto& [name, state] : trace.states) {
    state.tensor = write_slot(state.tensor, slots, slot, *value++);
  }
  return trace.finish({});
}

/// The states with the block orders that the passes have given them in this graph.
std::vector<StateSpec> states_as_in(const Graph& graph, std::vector<StateSpec> states) {
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::kState) {
      StateSpec& state = *std::ranges::find(states, node.outputs[0].identity(), &StateSpec::name);
      state.spec = state.spec.with_block_order(node.outputs[0].block_order());
    }
  }
  return states;
}

}  // namespace

Graph trace_batch(const ModelProgram& program, int64_t rows) {
  const Model& model = program.model();
  constexpr std::array kNameByTask = {"prefill", "embed", "rank"};
  EntryTrace trace(kNameByTask.at(static_cast<size_t>(model.task)), program.states());
  const Tensor tokens = trace.input("tokens", {rows});
  models::Pass pass = {trace.batch(one_sequence(program, rows)), trace.states, program.context()};
  Tensors outputs = model.hidden(tokens, pass);
  if (model.task != Task::kGenerate) {
    return trace.finish(results_for_a_text(model, outputs, pass));
  }
  if (model.prediction_head) {
    model.prediction_head->follow(model.embedding(tokens, pass), model.last_hidden(outputs, pass),
                                  pass);
  }
  const Tensor last = slice(pass.batch.span, 0, 1, 2) - 1;
  Tensors last_rows;
  for (const Tensor& hidden : outputs) {
    last_rows.push_back(gather(hidden, last));
  }
  models::Pass last_pass = {pass.batch.last_row(), trace.states, program.context()};
  outputs.insert(outputs.begin(), model.finish(last_rows, last_pass));
  return trace.finish(outputs);
}

size_t fresh_results(const Node& node) {
  return node.op == nullptr
             ? 0
             : node.outputs.size() - updated_operands(*node.op, node.attributes).size();
}

Graph trace_decode(const ModelProgram& program) {
  return trace_step(program, "decode", one_sequence(program, 1));
}

Graph trace_head(const ModelProgram& program, const Graph& batch) {
  EntryTrace trace("head", program.states());
  const int64_t rows = std::min(kHeadRows, program.batch_tokens());
  Tensors hidden;
  for (const Value output : std::span(batch.outputs).subspan(1)) {
    hidden.push_back(trace.input(text("hidden.", hidden.size()),
                                 {rows, batch.spec(output).shape[1]}, DType::kF32));
  }
  const BatchShape shape =
      program.model().finish_reads_states() ? one_sequence(program, rows) : BatchShape{rows};
  models::Pass pass = {trace.batch(shape), trace.states, program.context()};
  for (Tensor& values : hidden) {
    values = valid_rows(values, pass.batch);
  }
  return trace.finish({program.model().finish(hidden, pass)});
}

std::vector<ResolvedComputeGraph> trace_entry_points(
    const ModelProgram& program, const std::function<ResolvedComputeGraph(Graph)>& finish) {
  std::vector functions = {finish(trace_batch(program, program.batch_tokens()))};
  const bool is_tuned = is_wholly_tuned(functions[0].graph(), program.target().active_backend());
  if (program.model().task == Task::kEmbed && is_tuned) {
    functions.push_back(finish(trace_short_texts(program)));
  }
  if (program.model().task != Task::kGenerate) {
    return functions;
  }
  functions.push_back(finish(trace_decode(program)));
  functions.push_back(finish(trace_head(program, functions[0].graph())));
  std::vector<StateSpec> states = states_as_in(functions[0].graph(), program.states());
  const int64_t slots = program.slots();
  if (slots > 1) {
    functions.push_back(
        finish(trace_step(program, "decode_slots", {slots, BatchKind::kAnySlots, slots})));
    functions.push_back(finish(trace_copy_slot(states, slots)));
  }
  const bool predicts = program.model().prediction_head.has_value();
  if (const int64_t rows = std::min(program.batch_tokens(), slots + kDraftRows);
      rows > slots && is_tuned) {
    functions.push_back(
        finish(trace_step(program, "decode_rows", {rows, BatchKind::kAnySlots, slots}, predicts)));
    if (const Graph& step = functions.back().graph(); predicts) {
      functions.push_back(finish(trace_draft(program, step.spec(step.outputs[1]).shape[1])));
    }
  }
  std::erase_if(states,
                [](const StateSpec& state) { return state.kind == StateKind::kPositional; });
  if (!states.empty()) {
    functions.push_back(finish(trace_save_state(states, slots)));
    functions.push_back(finish(trace_load_state(states, slots, functions.back().graph())));
  }
  return functions;
}

}  // namespace packlane
