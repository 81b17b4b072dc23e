// The GPU kernels of the fused ops against their eager results, on a Vulkan device.
#include "attention_calls.h"
#include "base/text.h"
#include "comparison.h"
#include "ops/nn/causal_conv.h"
#include "ops/nn/head_linear.h"
#include "ops/nn/recurrence.h"
#include "random_experts.h"

namespace packlane::testing {
namespace {

using In = const Tensors&;

Tensor span_of(std::vector<int32_t> numbers) {
  const Shape shape = {std::ssize(numbers)};
  return {shape, std::move(numbers)};
}

Tensor flattened(const Tensors& parts) {
  Tensors vectors;
  for (const Tensor& part : parts) {
    vectors.push_back(reshape(part, {-1}));
  }
  return concat(vectors, 0);
}

struct Heads {
  int64_t heads;
  int64_t kv_heads;
  int64_t size;
  std::string_view key_type = "f16";
  std::string_view value_type = "f16";
  AttentionOptions options = {.scale = 0.3};
  bool is_ring = false;
  bool has_biases = false;
};

/// A prompt with padding that ends in the second block of keys, and then a step of three rows, two
/// of which continue it while the third starts another slot.
void add_attention(Comparison& cases, RandomTensors& random, const Heads& heads) {
  constexpr int kRows = 140;
  constexpr int kValid = 133;
  const bool is_latent = heads.options.latent_size > 0;
  const Shape shape = {2 * heads.kv_heads, heads.is_ring ? 384 : 200, heads.size};
  const Tensor norm = random.floats({heads.size}, 0.5F, 2);
  const HeadBiases biases = {random.floats({heads.heads}, 0, 4),
                             random.floats({heads.heads}, 0, 0.2F)};
  // In a ring, the prompt wraps around the end.
  const int start = heads.is_ring ? 256 : 0;
  Tensors inputs = {span_of({start, kValid, 1}),
                    span_of({0, 3, 1, 0, 1, start + kValid, 0, start + kValid + 1})};
  for (const int64_t rows : {kRows, 3}) {
    for (const int64_t width : {heads.heads * heads.size, heads.kv_heads * heads.size,
                                heads.kv_heads * heads.size, int64_t{3}, int64_t{3}}) {
      inputs.push_back(random.floats({rows, width}, -1, 1.5F));
    }
  }
  inputs.push_back(empty_cache(heads.key_type, shape));
  inputs.push_back(empty_cache(heads.value_type, shape));
  const auto run = [=](In x) {
    KvCache cache = {x[12], is_latent ? std::nullopt : std::optional(x[13]), heads.is_ring};
    Tensors results;
    for (const size_t step : {0, 1}) {
      const auto own = x.begin() + static_cast<int64_t>(2 + 5 * step);
      const Batch batch = {
          {own->size(0), step == 0 ? BatchKind::kOneSlot : BatchKind::kAnySlots, 2}, x[step]};
      const auto prepared = [&](const Tensor& rows) {
        return rotary(head_norm(rows, norm, 0.25), {own[3], own[4], heads.has_biases}, heads.size);
      };
      cache = cache_write(cache, prepared(own[1]), is_latent ? std::nullopt : std::optional(own[2]),
                          batch);
      const Tensor y = attend(prepared(own[0]), cache, batch, heads.options,
                              heads.has_biases ? biases : HeadBiases{});
      results.push_back(step == 0 ? slice(y, 0, 0, kValid) : y);
    }
    return flattened(results);
  };
  // A value on the edge between two codes may get either.
  const bool is_exact = heads.key_type == "f16" && heads.value_type == "f16";
  cases.add(text("heads of ", heads.size, " in ", heads.key_type, " and ", heads.value_type),
            inputs, run, is_exact ? 1e-3 : 0.01);
}

void check_attention(std::string_view target, const std::vector<Heads>& layouts) {
  const Target device = vulkan_target(target);
  RandomTensors random(1);
  Comparison cases;
  for (const Heads& heads : layouts) {
    add_attention(cases, random, heads);
  }
  cases.check(device);
}

TEST(attention_matches_eager) {
  skip_unless_slow_tests_run();
  check_attention(
      "vulkan", {{6, 2, 24},
                 {2, 1, 10, "f16", "f16", {.scale = 0.3, .soft_cap = 2, .window = 70}, true, true},
                 {2, 1, 32, "q8_0", "q4_0"}});
}

TEST(attention_of_every_kind_matches_eager) {
  skip_unless_slow_tests_run();
  check_attention("vulkan:desktop",
                  {{8, 1, 64},
                   {1, 1, 9, "f16", "f16", {.scale = 0.3, .window = 50, .is_chunked = true}},
                   {2, 2, 16, "f16", "f16", {.scale = 0.3, .window = 20, .bidirectional = true}},
                   {3, 1, 112, "f16", "f16", {.scale = 0.1, .latent_size = 96}},
                   {2, 1, 64, "q4_0", "q8_0", {.scale = 0.3, .window = 33}, true},
                   {2, 1, 32, "turbo4", "turbo3"},
                   {1, 1, 40, "turbo2", "turbo8"},
                   {2, 1, 24, "turbo3_qjl", "turbo8_qjl"},
                   {1, 1, 16, "turbo4_qjl", "turbo2_qjl"}});
}

TEST(experts_match_eager) {
  skip_unless_slow_tests_run();
  RandomTensors random(2);
  Comparison cases;
  for (const int64_t tokens : {1, 70}) {
    ExpertLayer layer = with_unchosen_spoiled_expert(
        random_experts(random, {tokens, 6, 2, 96, 64, {"Q4_0", "Q8_0", "MXFP4"}}), 3);
    if (tokens == 1) {
      layer.routing = {.used = 2, .is_sigmoid = true, .scale = 2, .groups = 3, .used_groups = 2};
      layer.selection_bias = random.floats({6}, 0, 0.01F);
      layer.down.bias = random.floats({6, 96});
    }
    cases.add(
        text("experts of ", tokens), {layer.x, layer.scores},
        [layer](In x) {
          ExpertLayer own = layer;
          own.x = x[0];
          own.scores = x[1];
          return own.result();
        },
        1e-4);
    const Tensor stack = random.weight(find_format("Q5_1"), {3, 11, 32});
    cases.add("head_linear", {layer.x}, [stack](In x) { return head_linear(x[0], stack); });
  }
  cases.check(vulkan_target());
}

TEST(recurrent_ops_match_eager) {
  constexpr int64_t kHeads = 6;
  constexpr int64_t kKeys = 12;
  constexpr int64_t kValues = 20;
  RandomTensors random(3);
  const Tensors constants = {random.floats({kHeads}), random.floats({kHeads}, -0.5F, -0.01F),
                             random.floats({kValues}, 0.5F, 2),
                             random.floats({kHeads * kValues, 4})};
  // Slot 0 starts afresh, slot 1 goes on, and the last row is padding.
  const Tensors inputs = {random.floats({4, 4 * kKeys + kHeads * kValues}),
                          random.floats({4, kHeads}),
                          random.floats({4, kHeads * kValues}),
                          random.floats({2 * kHeads, kKeys, kValues}),
                          random.floats({6, kHeads * kValues}),
                          span_of({0, 3, 1, 0, 1, 0, 7, 0, 8, 0})};
  Comparison cases;
  for (const std::string_view op : {"delta_rule", "selective_scan", "causal_conv"}) {
    cases.add(
        std::string(op), inputs,
        [=](In x) {
          const Batch batch = {{4, BatchKind::kAnySlots, 2}, x[5]};
          const RecurrenceInputs shared = {x[0], x[1], constants[0], constants[1], x[2], x[3]};
          const Tensors results =
              op == "causal_conv"
                  ? causal_conv(x[2], {constants[3], {}, true, x[2], x[2]}, x[4], batch)
              : op == "delta_rule" ? delta_rule(shared, {x[1], constants[2], 0.01, true}, batch)
                                   : selective_scan(shared, constants[0], batch);
          return flattened({slice(results[0], 0, 0, 3), results[1]});
        },
        1e-4);
  }
  cases.check(vulkan_target());
}

TEST(a_registered_format_gets_kernels_from_its_decoder) {
  // Six-bit codes in 48 bytes are no multiple of the kernels' groups.
  register_format({.name = "GPU_SAMPLE",
                   .encoding = TensorEncoding::blocks("GPU_SAMPLE", 48, 6, {{1, 1}, {36, 4}}),
                   .decode = [](const Blocks& blocks) {
                     const Tensor codes = split_bits(blocks.integers(1, 12, 3), 6, 4, 1) - 32;
                     return cast(codes, DType::kF32) * cast(blocks.bytes(0, 1), DType::kF32) * 1e-4;
                   }});
  RandomTensors random(4);
  const TensorEncoding encoding = find_encoding("GPU_SAMPLE");
  const Tensor weight(TensorData({11, 96}, encoding, SharedBytes::own(random.bytes(22 * 37))));
  Comparison cases;
  for (const int64_t rows : {1, 3}) {
    cases.add("product", {random.floats({rows, 96})},
              [weight](In x) { return linear(x[0], weight); });
  }
  const Target target = vulkan_target();
  const ResolvedComputeGraph resolved = dag_pipeline_for(target).run(cases.graph());
  CHECK(find_expansions(resolved.graph()).empty());
  cases.check(emit_module({resolved}), target);
}

}  // namespace
}  // namespace packlane::testing
