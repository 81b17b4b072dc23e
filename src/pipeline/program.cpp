#include "pipeline/program.h"

#include <algorithm>

#include "base/arithmetic.h"
#include "base/files.h"
#include "base/text.h"
#include "kernels/abi/abi.h"
#include "models/limits.h"
#include "packlane/gguf/loader.h"
#include "packlane/memory/weight_decision.h"
#include "packlane/tensor/ops.h"
#include "passes/sharding.h"
#include "backends/cpu/tuned_support.h"
#include "backends/xla/target.h"
#include "ops/nn/kv_cache.h"
#include "ops/nn/slots.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

/// Plain StableHLO computes the padding too, so a large batch would slow every short prompt.
/// It also stores the attention scores of every row, twice.
constexpr int64_t kPortableBatchTokens = 16;
/// Logits for a whole batch would take hundreds of megabytes.
constexpr int64_t kHeadRows = 64;

Target chosen_target(const CompileOptions& options) {
  const Target named = TargetOptimizers::find(options.target);
  const Target target = options.kernels == KernelChoice::kTuned ? named.tuned() : named;
  if (options.kernels == KernelChoice::kTuned && options.quant_types) {
    fail("quantized types need the portable lowering");
  }
  Target chosen = options.kernels == KernelChoice::kPortable || options.quant_types
                      ? target.portable()
                      : target;
  if (options.quant_types) {
    chosen.passes.push_back(std::make_shared<QuantTypesPass>());
  }
  if (target.device == "vulkan" && options.block_order && options.block_order->has_field_planes()) {
    fail("IREE computes wrong products for Vulkan in the order ", options.block_order->name());
  }
  if (options.shard != 1) {
    if (target.name != kXlaTarget) {
      fail("sharding needs the target ", kXlaTarget, ", not ", target.name);
    }
    chosen.passes.push_back(std::make_shared<ShardingPass>(options.shard));
  }
  return chosen;
}

WeightPolicy policy_for(const Target& target, const CompileOptions& options) {
  const auto takes = [is_tuned = has_cpu_kernels(target)](const TensorSpec& weight) {
    return can_compute_on(weight, is_tuned);
  };
  WeightPolicy policy = {
      .profile = find_profile(options.profile),
      .capabilities = {.takes = takes, .feed_order = target.feed_order, .target = target.name},
      .forced_order = options.block_order};
  policy.profile.strict = policy.profile.strict || options.strict;
  return policy;
}

/// The weight with the spec that the policy gives it, unless that would mean reading it now.
Tensor unread_weight(const GgufFile& file, const std::string& name, const WeightPolicy& policy) {
  const Tensor stored = load_weight(file, name);
  const WeightDecision decision = resolve_weight(stored.spec(), policy);
  return decision.form.residency == Residency::kPacked ? stored.with_spec(decision.spec) : stored;
}

Tensor integer_input(Trace& trace, const std::string& name, int64_t size) {
  return trace.input(TensorSpec{{size}, DType::kI32}.with_identity(name));
}

void update_cache(Trace& trace, const KvCache& state, const KvCache& value) {
  trace.update(state.keys, value.keys);
  trace.update(state.values, value.values);
}

void check_slots(const ModelProgram& program) {
  const int64_t slots = program.slots();
  if (slots < 1 || slots > models::kMaxSlots) {
    fail("the number of slots must be from 1 to ", models::kMaxSlots, ", not ", slots);
  }
  if (slots * program.context() > models::kMaxContext) {
    fail(slots, " slots of ", program.context(), " tokens exceed the limit of ",
         models::kMaxContext, " in all");
  }
  if (slots > 1 && program.encoder()) {
    fail("an embedding model keeps no sequences, so it cannot have ", slots, " slots");
  }
  if (slots > 1 && program.target().device != "cpu") {
    fail("several slots need a CPU target, not ", program.target().name);
  }
}

}  // namespace

ModelProgram::ModelProgram(const GgufFile& file, const CompileOptions& options, Weights weights)
    : options_(options), target_(chosen_target(options)), policy_(policy_for(target_, options)) {
  ModelSource source = {file.path(), &file.metadata()};
  for (const GgufTensor& tensor : file.tensors()) {
    source.tensor_names.push_back(tensor.name);
  }
  source.weight = [&](const std::string& name) {
    weight_names_.insert(name);
    return weights == Weights::kResolved ? load_weight(file, name, policy_)
                                         : unread_weight(file, name, policy_);
  };
  const bool wants_trained_context = options.context == 0;
  source.context = wants_trained_context ? std::nullopt : options.context;
  source.note = [this](std::string line) { notes_.push_back(std::move(line)); };
  if (is_encoder(file.metadata())) {
    encoder_ = Encoder::load(source);
  } else {
    decoder_ = load_decoder(source);
  }
  const int64_t trained = shape().trained_context;
  context_ = wants_trained_context
                 ? trained
                 : options.context.value_or(std::min(policy_.profile.default_context, trained));
  if (context_ < 1 || context_ > models::kMaxContext) {
    fail("the context must hold from 1 to ", models::kMaxContext, " tokens, not ", context_);
  }
  check_slots(*this);
}

int64_t ModelProgram::batch_tokens() const {
  if (encoder_) {
    return context_;
  }
  const int64_t wanted = std::min(policy_.profile.batch_tokens, context_);
  return has_cpu_kernels(target_) && !options_.block_order ? wanted
                                                           : std::min(wanted, kPortableBatchTokens);
}

TensorSpec ModelProgram::cache_spec(const std::string& type, int64_t context) const {
  const int64_t positions = round_up(context, kernels::kContextStep);
  return kv_cache_spec(type, {slots() * shape().kv_heads, positions, shape().head_size});
}

int64_t ModelProgram::cache_bytes(int64_t context) const {
  return shape().layers * (cache_spec(options_.cache_type_k, context).stored_bytes() +
                           cache_spec(options_.cache_type_v, context).stored_bytes());
}

Tensor ModelProgram::sequence_span(Trace& trace, int64_t rows) const {
  return integer_input(trace, "span",
                       span_size(slots() > 1 ? SpanKind::kOneSlot : SpanKind::kPlain, rows));
}

std::vector<KvCache> ModelProgram::cache_states(Trace& trace) const {
  const TensorSpec keys = cache_spec(options_.cache_type_k, context_);
  const TensorSpec values = cache_spec(options_.cache_type_v, context_);
  std::vector<KvCache> caches;
  caches.reserve(shape().layers);
  for (int64_t layer = 0; layer < shape().layers; ++layer) {
    caches.push_back({trace.state(text("blk.", layer, ".key_cache"), keys),
                      trace.state(text("blk.", layer, ".value_cache"), values)});
  }
  return caches;
}

Tensors ModelProgram::run_layers(Trace& trace, const Tensor& tokens, const Tensor& span) const {
  const std::vector<KvCache> before = cache_states(trace);
  std::vector<KvCache> after = before;
  Tensors hidden =
      encoder_ ? encoder_->embed(tokens, span, after) : decoder_->hidden(tokens, span, after);
  for (size_t layer = 0; layer < before.size(); ++layer) {
    update_cache(trace, before[layer], after[layer]);
  }
  return hidden;
}

Graph ModelProgram::prefill(int64_t rows) const {
  Trace trace(encoder_ ? "embed" : "prefill");
  const Tensor tokens = integer_input(trace, "tokens", rows);
  const Tensor span = sequence_span(trace, rows);
  Tensors outputs = run_layers(trace, tokens, span);
  if (encoder_) {
    return build_graph(trace.finish(outputs));
  }
  const Tensor last = slice(span, 0, 1, 2) - 1;
  Tensors last_rows;
  for (const Tensor& hidden : outputs) {
    last_rows.push_back(gather(hidden, last));
  }
  outputs.insert(outputs.begin(), decoder_->logits(last_rows));
  return build_graph(trace.finish(outputs));
}

Graph ModelProgram::decode() const {
  Trace trace("decode");
  const Tensor token = integer_input(trace, "tokens", 1);
  const Tensor span = sequence_span(trace, 1);
  return build_graph(trace.finish({decoder_->logits(run_layers(trace, token, span))}));
}

Graph ModelProgram::decode_slots() const {
  Trace trace("decode_slots");
  const Tensor tokens = integer_input(trace, "tokens", slots());
  const Tensor span = integer_input(trace, "span", span_size(SpanKind::kSlotForEachRow, slots()));
  return build_graph(trace.finish({decoder_->logits(run_layers(trace, tokens, span))}));
}

Graph ModelProgram::copy_slot() const {
  Trace trace("copy_slot");
  const Tensor places = integer_input(trace, "places", 3);
  for (const KvCache& cache : cache_states(trace)) {
    update_cache(trace, cache, packlane::copy_slot(cache, places, slots()));
  }
  return build_graph(trace.finish({}));
}

Graph ModelProgram::head() const {
  Trace trace("head");
  Tensors hidden;
  for (const int64_t width : shape().hidden_widths) {
    const TensorSpec rows = {{std::min(kHeadRows, batch_tokens()), width}};
    hidden.push_back(trace.input(rows.with_identity(text("hidden.", hidden.size()))));
  }
  const Tensor span = integer_input(trace, "span", 2);
  for (Tensor& rows : hidden) {
    rows = valid_rows(rows, span);
  }
  return build_graph(trace.finish({decoder_->logits(hidden)}));
}

ResolvedComputeGraph ModelProgram::resolve(Graph graph) const {
  ResolvedComputeGraph resolved = run_passes(std::move(graph));
  if (policy_.profile.strict) {
    refuse_expansions(resolved.graph());
  }
  return resolved;
}

ResolvedComputeGraph ModelProgram::run_passes(Graph graph) const {
  const PassPipeline pipeline = dag_pipeline_for(target_);
  if (!options_.dump_passes) {
    return pipeline.run(std::move(graph));
  }
  create_folder(*options_.dump_passes);
  const auto dump = [this, step = 0](const std::string& pass, const Graph& state) mutable {
    write_file(text(*options_.dump_passes, "/", state.name, ".", step++, ".", pass, ".txt"),
               to_string(state));
  };
  const PassPipeline::Observer observe = dump;
  observe("trace", graph);
  return pipeline.run(std::move(graph), observe);
}

}  // namespace packlane
