#include "pipeline/program.h"

#include <algorithm>

#include "models/limits.h"
#include "packlane/gguf/loader.h"
#include "packlane/memory/weight_decision.h"
#include "pipeline/options.h"

namespace packlane {
namespace {

/// Plain StableHLO computes the padding too, so a large batch would slow every short prompt.
/// It also stores the attention scores of every row, twice.
constexpr int64_t kPortableBatchTokens = 16;

/// The weight with the spec that the policy gives it, unless that would mean reading it now.
Tensor unread_weight(const GgufFile& file, const std::string& name, const WeightPolicy& policy) {
  const Tensor stored = load_weight(file, name);
  const WeightDecision decision = resolve_weight(stored.spec(), policy);
  return decision.form.residency == Residency::kPacked ? stored.with_spec(decision.spec) : stored;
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
  if (slots > 1 && program.model().task != Task::kGenerate) {
    fail("an embedding model keeps no sequences, so it cannot have ", slots, " slots");
  }
  if (slots > 1 && program.target().device != "cpu" && !program.target().tuned_kernels) {
    fail("several slots need a CPU, or a GPU with tuned kernels, not the portable lowering for ",
         program.target().name);
  }
}

}  // namespace

ModelProgram::ModelProgram(const GgufFile& file, const CompileOptions& options, Weights weights)
    : options_(options),
      target_(chosen_target(options)),
      policy_(policy_for(target_, options)),
      path_(file.path()) {
  if (options.weight_type) {
    fail(path_, ": a GGUF file keeps its types; `packlane quantize` writes a file with others");
  }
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
  source.loads_prediction_head = options.prediction_head;
  source.note = [this](std::string line) { notes_.push_back(std::move(line)); };
  model_ = load_model(source);
  const int64_t trained = model_.trained_context;
  context_ = wants_trained_context
                 ? trained
                 : options.context.value_or(std::min(policy_.profile.default_context, trained));
  if (context_ < 1 || context_ > models::kMaxContext) {
    fail("the context must hold from 1 to ", models::kMaxContext, " tokens, not ", context_);
  }
  check_slots(*this);
  states_ = within(path_, [this] { return states_for(context_); });
  options_.target = target_.name;
  options_.kernels = target_.tuned_kernels ? KernelChoice::kTuned : KernelChoice::kPortable;
  options_.context = context_;
  if (const auto end = file.metadata().find("tokenizer.ggml.eos_token_id");
      end != file.metadata().end()) {
    end_of_text_ = as_number(end->second);
  }
}

int64_t ModelProgram::batch_tokens() const {
  if (model_.task != Task::kGenerate) {
    return context_;
  }
  const int64_t wanted = std::min(policy_.profile.batch_tokens, context_);
  return target_.active_backend().skips_padding && !options_.block_order
             ? wanted
             : std::min(wanted, kPortableBatchTokens);
}

std::vector<StateSpec> ModelProgram::states_for(int64_t context) const {
  return allocate_states(model_.states, {.context = context,
                                         .rows = std::max(batch_tokens(), slots()),
                                         .slots = slots(),
                                         .key_type = options_.cache_type_k,
                                         .value_type = options_.cache_type_v});
}

Manifest ModelProgram::manifest() const {
  const OptionValues options = values_of(options_);
  const double end = end_of_text_.value_or(-1);
  const bool has_end = end >= 0 && end < static_cast<double>(model_.vocabulary);
  return {
      .source_path = std::filesystem::absolute(path_).string(),
      .architecture = model_.architecture,
      .pooling = model_.pooling,
      .target = target_.name,
      .kernels = std::get<std::string>(options.at("kernels")),
      .has_prompt_core = target_.active_backend().has_prompt_core,
      .context = context_,
      .trained_context = model_.trained_context,
      .options = options,
      .states = {states_.begin(), states_.end()},
      .text = text(
          R"({"refusal": "the bundle has no tokenizer; `packlane compile` writes one", "stop_tokens": )",
          has_end ? Shape{static_cast<int64_t>(end)} : Shape{}, "}")};
}

ResolvedComputeGraph ModelProgram::resolve(Graph graph) const {
  return resolve_graph(std::move(graph), target_, options_);
}

}  // namespace packlane
