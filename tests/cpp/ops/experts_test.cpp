// The experts op, eager and compiled, and the block of a model that uses it.
#include "models/blocks/experts.h"

#include "comparison.h"
#include "graph_queries.h"
#include "packlane/tensor/layers.h"
#include "random_experts.h"

namespace packlane::testing {
namespace {

Tensor floats_of(const Shape& shape, std::vector<float> values) {
  return {shape, std::move(values)};
}

TEST(experts_give_hand_computed_values) {
  // With x = 1, expert e gives silu(gate[e]) * up[e] * down[e], and silu(ln 3) is 0.75 ln 3.
  const float ln3 = std::log(3.0F);
  using Matrices = ExpertMatrices<Tensor>;
  ExpertLayer op = {{Matrices{floats_of({3, 1, 1}, {ln3, 40, -ln3})},
                     {floats_of({3, 1, 1}, {4, 0.5, 8})},
                     {floats_of({3, 1, 1}, {1, 2, 3})}},
                    full({3, 1}, 1),
                    floats_of({3, 3}, {0, -1, ln3, 5, 5, 5, 0, 90, 1}),
                    {.used = 2}};
  const float first = 3 * ln3;
  const float second = 40;
  const float third = -6 * ln3;
  CHECK_CLOSE(op.result().to_floats(),
              {0.25F * first + 0.75F * third, (first + second) / 2, second}, 1e-5);

  op.routing.used = 1;
  op.gate->scale = floats_of({3}, {-1, 1, 1});
  op.up.scale = floats_of({3}, {1, 3, 1});
  op.down.scale = floats_of({3}, {1, 1, 5});
  op.residual = full({3, 1}, 1);
  CHECK_CLOSE(op.result().to_floats(), {5 * third + 1, 1 - ln3, 3 * second + 1}, 1e-4);
}

TEST(routing_gives_hand_computed_weights) {
  // The sigmoids are 1/2, 3/4, 1/4 and 9/10, and the softmax is 3, 9, 1 and 27 fortieths.
  const float ln3 = std::log(3.0F);
  const Tensor scores = floats_of({1, 4}, {0, ln3, -ln3, 2 * ln3});
  const auto weights = [&](const RoutingOptions& options, const std::optional<Tensor>& bias = {}) {
    return route(scores, bias, options).to_floats();
  };
  CHECK_CLOSE(weights({.used = 2}), {kNotChosen, 0.25, kNotChosen, 0.75}, 1e-6);
  CHECK_CLOSE(weights({.used = 2, .normalizes = false, .scale = 40}),
              {kNotChosen, 9, kNotChosen, 27}, 1e-5);
  const Tensor bias = floats_of({4}, {0, 0, 1, 0});
  CHECK_CLOSE(weights({2, true, false}, bias), {kNotChosen, kNotChosen, 0.25, 0.9}, 1e-6);
  CHECK_CLOSE(weights({2, true, true, 1, 2, 1}), {0.4, 0.6, kNotChosen, kNotChosen}, 1e-6);
}

TEST(packed_experts_in_any_order_equal_their_values) {
  RandomTensors random(1);
  const ExpertLayer op = random_experts(random, {4, 5, 2, 64, 11, {"Q4_0", "Q8_0", "F16"}});
  ExpertLayer plain = op;
  plain.gate->weight = cast(op.gate->weight, DType::kF32);
  plain.up.weight = cast(op.up.weight, DType::kF32);
  for (const BlockOrder order : sample_orders()) {
    ExpertLayer ordered = op;
    ordered.gate->weight = Tensor(op.gate->weight.data().reordered(order));
    CHECK_CLOSE(ordered.result().to_floats(), plain.result().to_floats(), 0);
  }
}

TEST(an_experts_nan_reaches_only_the_rows_that_choose_it) {
  RandomTensors random(2);
  ExpertLayer op = random_experts(random, {2, 3, 2, 32, 32, {"Q8_0", "Q8_0", "Q8_0"}});
  op.scores = floats_of({2, 3}, {1, 0, 2, 1, 2, 0});
  const Tensor spoiled = with_spoiled_expert(op, 1).result();
  CHECK_CLOSE(slice(spoiled, 0, 0, 1).to_floats(), slice(op.result(), 0, 0, 1).to_floats(), 0);
  CHECK(std::isnan(spoiled.to_floats().back()));
}

TEST(experts_check_their_operands) {
  RandomTensors random(3);
  ExpertLayer op = random_experts(random, {2, 3, 4, 6, 5, {"F32", "F32", "F32"}});
  CHECK_THROWS(op.result(), "route: cannot choose 4 of 3 experts");
  op.routing.used = 2;
  op.down = op.up;
  CHECK_THROWS(op.result(), "has shape [3, 5, 6], but the others call for [3, 6, 6]");
}

/// A layer as models write it, for the passes to fuse.
Tensor expert_layer(ExpertLayer op, const Tensor& x, const Tensor& scores) {
  op.x = x;
  op.scores = scores;
  op.residual = x;
  return op.result();
}

/// Each case has NaN for all the values of an expert that nobody chooses.
Comparison compiled_cases(const std::vector<ExpertSizes>& all_sizes, bool is_tuned) {
  RandomTensors random(4);
  Comparison cases;
  for (const ExpertSizes& sizes : all_sizes) {
    const ExpertLayer op = with_unchosen_spoiled_expert(random_experts(random, sizes), 1);
    cases.add(
        to_string(op.x.shape()), {op.x * 0.1, op.scores},
        [op](const Tensors& in) { return expert_layer(op, in[0], in[1]); },
        is_tuned ? sizes.tuned_tolerance() : 1e-4);
  }
  return cases;
}

TEST(portable_experts_use_only_the_chosen_ones) {
  compiled_cases(
      {{1, 4, 2, 32, 11, {"Q8_0", "Q4_0", "F16"}}, {5, 6, 2, 7, 32, {"F32", "BF16", "Q8_0"}}},
      false)
      .check(TargetOptimizers::find("generic"));
}

TEST(tuned_experts_use_only_the_chosen_ones) {
  const Target target = tuned_target();
  const Comparison cases = compiled_cases({{1, 4, 2, 256, 256, {"Q4_K", "Q4_K", "Q6_K"}},
                                           {1, 4, 3, 32, 11, {"Q8_0", "F16", "F16"}},
                                           {3, 4, 2, 7, 5, {"F16", "F16", "F16"}},
                                           {9, 6, 2, 64, 96, {"Q4_0", "Q8_0", "Q8_0"}}},
                                          true);
  const StableHloModule module = module_of(cases.graph(), target);
  CHECK_EQ(occurrences(module.text, "stablehlo.while"), 0);
  // Two of the experts, each with 256 blocks of 210 bytes.
  CHECK(std::ranges::any_of(module.kernel_work, [](const auto& entry) {
    return entry.second.description == "2 experts of Q6_K [4, 256, 256]" &&
           entry.second.weight_bytes == 2 * 256 * 210;
  }));
  cases.check(module, target);
}

/// A layer of six experts in the form that a file gives it.
struct ExpertFile {
  ExpertFile() {
    RandomTensors random(5);
    for (const char* name : {"ffn_gate_exps.weight", "ffn_up_exps.weight"}) {
      tensors.emplace(name, random.floats({6, 4, 6}));
    }
    tensors.emplace("ffn_down_exps.weight", random.floats({6, 6, 4}));
    // The scores are the input.
    const Tensor identity = cast(equal(iota(6), unsqueeze(iota(6), 1)), DType::kF32);
    tensors.emplace(
        "ffn_gate_inp.weight",
        identity.with_spec(identity.spec().with_tensor_encoding(find_format("F32").encoding)));
  }

  [[nodiscard]] ExpertFile with(const std::string& key, const MetadataValue& value) const {
    ExpertFile copy = *this;
    copy.keys.insert_or_assign("moe." + key, value);
    return copy;
  }

  [[nodiscard]] std::function<Tensor(const Tensor&)> load() const {
    ModelSource source = {"moe.gguf", &keys};
    for (const auto& entry : tensors) {
      source.tensor_names.push_back(entry.first);
    }
    source.weight = [this](const std::string& name) { return tensors.at(name); };
    models::Keys reader(keys, "moe");
    models::Weights weights(source);
    models::Loader loader = {weights, 6};
    const models::Block block = read_expert_settings(reader, 4)(loader, "");
    weights.refuse_untaken();
    return [block](const Tensor& x) {
      StateValues states;
      models::Pass pass = {{{x.size(0)}, iota(2)}, states};
      return block(x, pass);
    };
  }

  [[nodiscard]] ExpertLayer op(const Tensor& x, const Tensor& scores) const {
    const auto matrices = [this](const std::string& role) {
      return ExpertMatrices<Tensor>{tensors.at("ffn_" + role + "_exps.weight")};
    };
    return {{matrices("gate"), matrices("up"), matrices("down")}, x, scores, {.used = 2}};
  }

  Metadata keys = {{"moe.expert_count", int64_t{6}}, {"moe.expert_used_count", int64_t{2}}};
  std::map<std::string, Tensor> tensors;
};

TEST(the_expert_block_honours_groups_and_scales) {
  ExpertFile file;
  // The first group has the best expert, but the second has the best two.
  const Tensor x = floats_of({1, 6}, {1, -2, -2, 0.9F, -9, 0.8F});
  CHECK_CLOSE(file.load()(x).to_floats(), file.op(x, x).result().to_floats(), 0);

  const ExpertFile grouped =
      file.with("expert_group_count", int64_t{2}).with("expert_group_used_count", int64_t{1});
  const Tensor second_group = floats_of({1, 6}, {-9, -9, -9, 0.9F, -9, 0.8F});
  CHECK_CLOSE(grouped.load()(x).to_floats(), file.op(x, second_group).result().to_floats(), 0);

  ExpertLayer scaled = file.op(x, x);
  scaled.gate->scale = file.tensors.emplace("ffn_gate_exps.scale", full({6}, 2)).first->second;
  scaled.down.scale = file.tensors.emplace("ffn_down_exps.scale", full({6}, 3)).first->second;
  file.tensors.emplace("ffn_up_exps.input_scale", full({6}, 5));
  CHECK_CLOSE(file.load()(x).to_floats(), scaled.result().to_floats(), 0);
}

TEST(the_expert_block_refuses_what_it_would_ignore) {
  ExpertFile file;
  const auto refused = [&file](const std::string& key, const MetadataValue& value) {
    CHECK_THROWS(file.with(key, value).load(), "key 'moe." + key + "' is");
  };
  refused("expert_count", int64_t{0});
  refused("expert_count", int64_t{1025});
  refused("expert_used_count", int64_t{7});
  refused("expert_group_count", int64_t{4});
  refused("expert_gating_func", int64_t{4});
  CHECK_THROWS(file.with("expert_shared_count", int64_t{1}).load(), "_shexp.weight' is missing");
  CHECK_THROWS(file.with("expert_feed_forward_length", int64_t{5}).load(), "call for [6, 5, 6]");
  file.tensors.emplace("ffn_gate.0.weight", full({4, 6}, 0));
  CHECK_THROWS(file.load(), "tensor 'ffn_gate.0.weight' holds a single expert");
}

TEST(a_layer_of_experts_becomes_two_ops_that_skip_the_padding) {
  const auto block = ExpertFile().load();
  const Tensor norm = full({6}, 1);
  const Graph graph = graph_of({full({3, 6}, 0), iota(2)}, [&](const Tensors& in) {
    const Tensor x = valid_rows(in[0], {{3}, in[1]});
    return x + block(rms_norm(x, norm, 0.01));
  });
  const Graph fused = dag_pipeline_for("generic").run(graph).graph();
  CHECK_EQ(op_names(fused), Names{"linear", "experts"});
  CHECK_EQ(only_node(fused, "experts").attributes.word("operands"),
           "x,scores,gate,up,down,norm,residual,span");
}

}  // namespace
}  // namespace packlane::testing
