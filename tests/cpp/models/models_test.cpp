// Which models load, and that they run consistently. The Python tests compare with llama.cpp.
#include "check.h"
#include "models/model.h"
#include "random_tensors.h"
#include "refusals.h"
#include "tensor/storage.h"

namespace packlane::testing {
namespace {

using namespace std::string_literals;

constexpr int64_t kVocabulary = 37;
constexpr int64_t kLayers = 2;
constexpr int64_t kContext = 9;
const std::vector<int32_t> kTokens = {3, 36, 0, 17, 17, 8, 21, 5};
const std::string kPath = "tiny.gguf";

struct Sizes {
  int64_t width = 36;
  int64_t heads = 6;
  int64_t kv_heads = 2;
  int64_t head_size = 6;
  int64_t inner_width = 20;
  std::string format = "F32";
};

struct TinyModel {
  Metadata keys;
  std::map<std::string, Tensor> tensors;

  Model load() const {
    ModelSource source = {kPath, &keys};
    for (const auto& entry : tensors) {
      source.tensor_names.push_back(entry.first);
    }
    source.weight = [this](const std::string& name) { return tensors.at(name); };
    return load_model(source);
  }

  TinyModel with(const Metadata& changes) const {
    TinyModel copy = *this;
    for (const auto& [key, value] : changes) {
      copy.keys.insert_or_assign(key, value);
    }
    return copy;
  }

  TinyModel with(const std::string& name, const Tensor& tensor) const {
    TinyModel copy = *this;
    copy.tensors.insert_or_assign(name, tensor);
    return copy;
  }

  /// The same keys and tensors under another architecture.
  TinyModel as(const std::string& architecture) const {
    TinyModel copy = {{}, tensors};
    for (const auto& [key, value] : keys) {
      copy.keys[key.starts_with("llama.") ? architecture + key.substr(key.find('.')) : key] = value;
    }
    return copy.with({{"general.architecture", architecture}});
  }

  TinyModel without(const std::string& name) const {
    TinyModel copy = *this;
    copy.keys.erase(name);
    copy.tensors.erase(name);
    return copy;
  }
};

/// It has only the keys and tensors that it cannot do without.
TinyModel tiny_llama(const Sizes& sizes = {}) {
  TinyModel model;
  model.keys = {{"general.architecture", "llama"s},
                {"llama.block_count", kLayers},
                {"llama.context_length", int64_t{64}},
                {"llama.embedding_length", sizes.width},
                {"llama.feed_forward_length", sizes.inner_width},
                {"llama.attention.head_count", sizes.heads},
                {"llama.attention.layer_norm_rms_epsilon", 1e-5}};
  if (sizes.kv_heads != sizes.heads) {
    model.keys["llama.attention.head_count_kv"] = sizes.kv_heads;
  }
  if (sizes.head_size != sizes.width / sizes.heads) {
    model.keys["llama.attention.key_length"] = sizes.head_size;
  }

  RandomTensors random(1);
  const auto add_matrix = [&](const std::string& stem, int64_t out, int64_t in) {
    // Small values keep the softmax from saturating, which would hide a wrong position.
    const Tensor weight = sizes.format == "F32"
                              ? random.floats({out, in}, -0.3F, 0.3F)
                              : random.weight(find_format(sizes.format), {out, in});
    model.tensors.emplace(stem + ".weight", weight);
  };
  const auto add_norm = [&](const std::string& stem) {
    const float scale = sizes.format == "F32" ? 1 : 0.05F;
    model.tensors.emplace(stem + ".weight", random.floats({sizes.width}, scale / 2, scale));
  };
  add_matrix("token_embd", kVocabulary, sizes.width);
  add_norm("output_norm");
  for (int64_t layer = 0; layer < kLayers; ++layer) {
    const std::string prefix = "blk." + std::to_string(layer) + ".";
    add_norm(prefix + "attn_norm");
    add_matrix(prefix + "attn_q", sizes.heads * sizes.head_size, sizes.width);
    add_matrix(prefix + "attn_k", sizes.kv_heads * sizes.head_size, sizes.width);
    add_matrix(prefix + "attn_v", sizes.kv_heads * sizes.head_size, sizes.width);
    add_matrix(prefix + "attn_output", sizes.width, sizes.heads * sizes.head_size);
    add_norm(prefix + "ffn_norm");
    add_matrix(prefix + "ffn_gate", sizes.inner_width, sizes.width);
    add_matrix(prefix + "ffn_up", sizes.inner_width, sizes.width);
    add_matrix(prefix + "ffn_down", sizes.width, sizes.inner_width);
  }
  return model;
}

/// The logits of all of kTokens, run in batches of `rows` with the last one padded.
Tensor logits_of(const TinyModel& model, int32_t rows = 8) {
  const Model loaded = model.load();
  StateValues states;
  for (const StateSpec& state : allocate_states(loaded.states, {kContext, rows})) {
    states.emplace(state.name, StateValue{empty_state(state.spec), state.kind});
  }
  const auto total = static_cast<int32_t>(kTokens.size());
  Tensors parts;
  for (int32_t position = 0; position < total; position += rows) {
    const int32_t count = std::min(rows, total - position);
    std::vector<int32_t> batch(rows, 1);
    std::copy_n(kTokens.begin() + position, count, batch.begin());
    const Tensor span({2}, std::vector<int32_t>{position, count});
    models::Pass pass = {{{rows}, span}, states, kContext};
    parts.push_back(
        slice(loaded.finish(loaded.hidden(Tensor({rows}, batch), pass), pass), 0, 0, count));
  }
  return concat(parts, 0);
}

float distance(const TinyModel& a, const TinyModel& b) {
  return peak_of(logits_of(a) - logits_of(b));
}

void check_refused(const TinyModel& model, const std::string& part) {
  check_refusal([&] { model.load(); }, kPath, part);
}

TEST(a_model_reports_its_sizes_and_declares_its_states) {
  const Model model = tiny_llama({.head_size = 10}).load();
  CHECK_EQ(model.architecture, "llama");
  CHECK_EQ(Shape({std::ssize(model.layers), model.vocabulary, model.trained_context}),
           Shape{kLayers, kVocabulary, 64});
  CHECK_EQ(model.states.size(), 2 * kLayers);
  CHECK_EQ(model.states.back().name, "blk.1.value_cache");
  CHECK_EQ(model.states.back().shape, Shape{2, 10});
}

TEST(prefill_in_any_batches_equals_stepwise_decode) {
  const Sizes cases[] = {
      {},
      {.width = 30, .heads = 3, .kv_heads = 3, .head_size = 10, .inner_width = 7},
      {.width = 22, .heads = 5, .kv_heads = 1, .head_size = 14},
      {.width = 96, .head_size = 16, .inner_width = 160, .format = "Q5_0"},
  };
  for (const Sizes& sizes : cases) {
    const TinyModel model = tiny_llama(sizes);
    const Tensor stepwise = logits_of(model, 1);
    CHECK_EQ(stepwise.shape(), Shape{8, kVocabulary});
    // With 5 rows, the padding of the second batch reaches past the context.
    for (const int32_t rows : {3, 5, 8, 9}) {
      const check::Context context("width " + std::to_string(sizes.width) + ", batches of " +
                                   std::to_string(rows));
      CHECK_CLOSE(logits_of(model, rows).to_floats(), stepwise.to_floats(),
                  1e-3 * peak_of(stepwise));
    }
  }
}

TEST(the_embedding_is_the_head_unless_the_model_has_its_own) {
  const TinyModel tied = tiny_llama();
  const Tensor doubled = tied.tensors.at("token_embd.weight") * 2;
  CHECK(peak_of(logits_of(tied)) > 0.1);
  CHECK_CLOSE(logits_of(tied.with("output.weight", doubled)).to_floats(),
              (logits_of(tied) * 2).to_floats(), 0);
}

TEST(every_optional_tensor_takes_effect) {
  const std::pair<std::string, int64_t> cases[] = {
      {"blk.0.attn_q.bias", 36},      {"blk.0.attn_k.bias", 12},   {"blk.0.attn_v.bias", 12},
      {"blk.1.attn_output.bias", 36}, {"blk.1.ffn_gate.bias", 20}, {"blk.1.ffn_up.bias", 20},
      {"blk.1.ffn_down.bias", 36},    {"rope_freqs.weight", 3},
  };
  const TinyModel model = tiny_llama();
  for (const auto& [name, size] : cases) {
    const check::Context context(name);
    CHECK(distance(model, model.with(name, RandomTensors(2).floats({size}, 2, 4))) > 0.01);
  }
}

TEST(every_supported_key_takes_effect) {
  const Metadata cases = {{"llama.attention.layer_norm_rms_epsilon", 0.1},
                          {"llama.rope.freq_base", 50.0},
                          {"llama.rope.scaling.factor", 4.0},
                          {"llama.rope.scaling.attn_factor", 2.0}};
  const TinyModel model = tiny_llama();
  for (const auto& change : cases) {
    const check::Context context(change.first);
    CHECK(distance(model, model.with({change})) > 0.01);
  }
}

TEST(rope_scalings_agree_only_where_they_mean_the_same) {
  const TinyModel plain = tiny_llama();
  const TinyModel linear = plain.with({{"llama.rope.scaling.factor", 4.0}});
  const TinyModel yarn = linear.with({{"llama.rope.scaling.type", "yarn"s}});
  CHECK_EQ(distance(linear, plain.with({{"llama.rope.scale_linear", 4.0}})), 0.0F);
  CHECK_EQ(distance(linear, plain.with("rope_freqs.weight", full({3}, 4))), 0.0F);
  CHECK_EQ(distance(plain, linear.with({{"llama.rope.scaling.type", "none"s}})), 0.0F);
  CHECK(distance(yarn, plain) > 0.01);
  CHECK(distance(yarn, linear) > 0.01);
  CHECK(distance(yarn, yarn.with({{"llama.rope.scaling.original_context_length", 4096.0}})) > 0.01);
}

TEST(keys_that_ask_for_nothing_change_nothing) {
  const Metadata idle = {{"general.name", "tiny"s},
                         {"llama.vocab_size", kVocabulary},
                         {"llama.expert_count", int64_t{0}},
                         {"llama.attention.causal", true},
                         {"llama.attention.head_count", std::vector<int64_t>{6, 6}},
                         {"llama.attention.sliding_window", int64_t{64}},
                         {"llama.attention.value_length", int64_t{6}},
                         {"llama.rope.dimension_count", int64_t{6}},
                         {"llama.rope.freq_base", int64_t{10000}},
                         {"llama.rope.scaling.factor", 0.0},
                         {"llama.rope.scaling.finetuned", true},
                         {"tokenizer.ggml.tokens", std::vector<std::string>(kVocabulary)}};
  CHECK_EQ(distance(tiny_llama(), tiny_llama().with(idle)), 0.0F);
}

TEST(the_idle_keys_of_granite_4_change_nothing) {
  const Metadata idle = {{"granite.logit_scale", 1.0},
                         {"granite.residual_scale", 0.0},
                         {"granite.expert_count", int64_t{0}},
                         {"granite.expert_used_count", int64_t{0}},
                         {"granite.expert_shared_feed_forward_length", int64_t{20}},
                         {"granite.attention.head_count_kv", std::vector<int64_t>{2, 2}},
                         {"granite.deepstack_mapping", std::vector<int64_t>{-1, 1}},
                         {"granite.rope.scaling.finetuned", true},
                         {"granite.ssm.conv_kernel", int64_t{4}}};
  const TinyModel granite = tiny_llama().as("granite").with(idle);
  CHECK_EQ(distance(tiny_llama(), granite), 0.0F);
  check_refused(granite.without("granite.logit_scale"), "key 'granite.logit_scale' is missing");
  check_refused(granite.with({{"granite.logit_scale", 0.0}}), "is 0: the logits are divided by it");
  check_refused(granite.with({{"granite.deepstack_mapping", std::vector<int64_t>{-1, 0}}}),
                "adding the embedding to a later layer");
}

TEST(a_joint_qkv_matrix_takes_a_joint_bias_or_three) {
  TinyModel separate = tiny_llama();
  TinyModel joint = separate;
  Tensors weights;
  Tensors biases;
  for (const std::string stem : {"blk.0.attn_q", "blk.0.attn_k", "blk.0.attn_v"}) {
    weights.push_back(separate.tensors.at(stem + ".weight"));
    biases.push_back(RandomTensors(weights.size()).floats({weights.back().size(0)}));
    separate = separate.with(stem + ".bias", biases.back());
    joint = joint.without(stem + ".weight").with(stem + ".bias", biases.back());
  }
  joint = joint.with("blk.0.attn_qkv.weight", concat(weights, 0));
  CHECK_EQ(distance(separate, joint), 0.0F);
  check_refused(joint.without("blk.0.attn_k.bias"), "tensor 'blk.0.attn_k.bias' is missing");
  check_refused(joint.with("blk.0.attn_qkv.bias", concat(biases, 0)), "and 2 more would go unused");
}

TEST(a_family_that_needs_more_names_the_first) {
  check_refused(tiny_llama().as("qwen3"), "tensor 'blk.0.attn_q_norm.weight' is missing");
  check_refused(tiny_llama().as("gemma2"), "tensor 'blk.0.post_attention_norm.weight' is missing");
  check_refused(tiny_llama().as("lfm2"), "key 'lfm2.shortconv.l_cache' is missing");
}

TEST(an_unknown_architecture_is_refused_with_a_way_to_the_known_ones) {
  check_refused(tiny_llama().with({{"general.architecture", "mamba"s}}),
                "architecture 'mamba' is not supported; `packlane architectures` lists");
  check_refused(tiny_llama().with({{"general.architecture", int64_t{7}}}), "architecture 7 is not");
}

TEST(each_missing_key_is_named) {
  const TinyModel model = tiny_llama({.kv_heads = 6});
  for (const auto& entry : model.keys) {
    check_refused(model.without(entry.first), "key '" + entry.first + "' is missing");
  }
}

TEST(a_key_that_is_damaged_or_would_change_the_meaning_is_named) {
  struct Case {
    std::string key;
    MetadataValue value;
    std::string cause;
  };
  const Case cases[] = {
      {"llama.block_count", int64_t{0}, "is 0: it must be one whole number from 1"},
      {"llama.block_count", 1.5, "is 1.5: it must be one whole number"},
      {"llama.block_count", "2"s, "is '2': it must be one whole number"},
      {"llama.block_count", uint64_t{UINT64_MAX}, "is 18446744073709551615: it must be"},
      {"llama.feed_forward_length", std::vector<int64_t>{20, 21, 22}, "is an array of 3: it must"},
      {"llama.attention.head_count_kv", int64_t{4}, "is 4: it must divide the 6 heads"},
      {"llama.attention.key_length", int64_t{7}, "is 7: heads must have an even size"},
      {"llama.attention.layer_norm_rms_epsilon", -1.0, "is -1: it must be one finite number"},
      {"llama.attention.causal", false, "is false: only causal attention"},
      {"llama.pooling_type", int64_t{1}, "is 1: embedding models"},
      {"llama.rope.dimension_count", int64_t{4}, "is 4: it must equal the head size, 6"},
      {"llama.rope.dimension_count", int64_t{3}, "is 3: it must be even"},
      {"llama.rope.dimension_count", int64_t{8}, "is 8: it must be one whole number from 1 to 6"},
      {"llama.attention.rope_pattern", std::vector<bool>{true},
       "is an array of 1: it must have one"},
      {"llama.attention.rope_pattern", std::vector<bool>{true, false},
       "is an array of 2: it disagrees"},
      {"llama.attention.key_length_swa", int64_t{8}, "is 8: only 6 is supported"},
      {"llama.attention.scale", 0.5, "is 0.5: this architecture does not support it"},
      {"llama.rope.freq_base", std::nan(""), "is nan: it must be one finite number"},
      {"llama.rope.freq_base", 0.0, "is 0: it must be above 1"},
      {"llama.rope.scaling.type", "dynamic"s, "is 'dynamic': only none, linear, yarn and"},
      {"llama.rope.scaling.type", int64_t{1}, "is 1: it must be a string"},
      {"llama.residual_scale", 0.25, "is 0.25: this architecture does not support it"},
      {"llama.final_logit_softcapping", 30.0, "is 30: this architecture does not support it"},
      {"prism.hadamard", true, "asks for a transform"},
  };
  const TinyModel model = tiny_llama();
  for (const Case& each : cases) {
    check_refused(model.with({{each.key, each.value}}), "key '" + each.key + "' " + each.cause);
  }
}

TEST(each_missing_or_misshapen_tensor_is_named) {
  const TinyModel model = tiny_llama();
  for (const auto& [name, tensor] : model.tensors) {
    const std::string subject = "tensor '" + name + "' ";
    check_refused(model.without(name), subject + "is missing");
    Shape wider = tensor.shape();
    wider.back() += 1;
    check_refused(model.with(name, full(wider, 1)), subject + "has shape " + to_string(wider));
  }
}

TEST(a_tensor_that_does_not_fit_the_model_is_named) {
  const TinyModel model = tiny_llama();
  check_refused(model.with("blk.0.attn_k.weight", full({36, 12}, 1)),
                "'blk.0.attn_k.weight' has shape [36, 12], but the model's keys call for [12, 36]");
  check_refused(model.with("token_embd.weight", full({36}, 1)), "'token_embd.weight' has shape");
  check_refused(model.with("output.weight", full({38, 36}, 1)), "'output.weight' has shape");
  check_refused(model.with("blk.0.attn_q.bias", full({1}, 1)), "'blk.0.attn_q.bias' has shape");
  check_refused(model.with("output_norm.weight", iota(36)), "'output_norm.weight' holds i32");
  check_refused(model.with({{"tokenizer.ggml.tokens", std::vector<std::string>(40)}}),
                "has 37 rows, but key 'tokenizer.ggml.tokens' lists 40 tokens");
}

TEST(a_tensor_that_would_go_unused_is_named) {
  check_refused(tiny_llama().with("blk.0.attn_q_norm.weight", full({6}, 1)),
                "tensor 'blk.0.attn_q_norm.weight' would go unused");
  check_refused(tiny_llama().with({{"llama.block_count", int64_t{1}}}),
                "tensor 'blk.1.attn_k.weight' and 8 more would go unused");
}

TEST(an_error_from_the_source_names_the_path_once) {
  const TinyModel model = tiny_llama();
  for (const std::string& message : {"no kernel"s, kPath + ": no kernel"}) {
    const auto refuse = [&](const std::string&) -> Tensor { throw Error(message); };
    const ModelSource source = {kPath, &model.keys, {"token_embd.weight"}, refuse};
    check_refusal([&] { load_model(source); }, kPath, "no kernel");
  }
}

}  // namespace
}  // namespace packlane::testing
