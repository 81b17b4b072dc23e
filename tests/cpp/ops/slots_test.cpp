// The definition of attention over slots, which the portable lowering compiles.
#include "attention_calls.h"
#include "check.h"
#include "random_tensors.h"
#include "state/state_spec.h"

namespace packlane::testing {
namespace {

constexpr int64_t kSlots = 3;
constexpr int64_t kKvHeads = 2;
constexpr int64_t kHeadSize = 32;
constexpr int64_t kContext = 16;

KvCache empty_caches(std::string_view type, int64_t slots) {
  const Tensor empty = empty_cache(type, {slots * kKvHeads, kContext, kHeadSize});
  return {empty, empty};
}

/// Each row of x holds a token's queries, keys and values.
Tensor attend(const Tensor& x, KvCache& cache, const std::vector<int32_t>& span) {
  constexpr int64_t kWidth = kKvHeads * kHeadSize;
  const Tensors parts = split(x, {2 * kWidth, kWidth, kWidth});
  return attention(parts[0], parts[1], parts[2], cache, Tensor({std::ssize(span)}, span),
                   {.scale = 0.3, .window = 11}, cache.keys.size(0) / kKvHeads);
}

TEST(a_bidirectional_row_sees_the_later_rows_of_its_own_slot) {
  const Tensor x = RandomTensors(2).floats({6, kKvHeads * kHeadSize});
  const auto run = [](const Tensor& rows, const std::vector<int32_t>& span, int64_t slots) {
    KvCache cache = empty_caches("f16", slots);
    return attention(rows, rows, rows, cache, Tensor({std::ssize(span)}, span),
                     {.scale = 0.05, .bidirectional = true}, slots);
  };
  const Tensor both = run(x, {0, 5, 2, 2, 2, 0, 0, 0, 0, 1, 2, 0, 1, 2}, kSlots);
  const Tensor apart =
      concat({run(slice(x, 0, 0, 3), {0, 3}, 1), run(slice(x, 0, 3, 5), {0, 2}, 1)}, 0);
  CHECK_CLOSE(slice(both, 0, 0, 5).to_floats(), apart.to_floats(), 1e-6);
}

TEST(slots_are_independent_sequences_that_can_be_rewound) {
  for (const char* type : {"f16", "q8_0", "q4_0", "turbo2", "turbo3", "turbo4", "turbo8",
                           "turbo2_qjl", "turbo3_qjl", "turbo4_qjl", "turbo8_qjl"}) {
    const check::Context context(type);
    RandomTensors random(1);
    const Shape shape = {kContext, 4 * kKvHeads * kHeadSize};
    const Tensors texts = {random.floats(shape), random.floats(shape), random.floats(shape)};
    const Tensor junk = random.floats(shape);
    Tensors alone;
    for (const Tensor& tokens : texts) {
      KvCache cache = empty_caches(type, 1);
      alone.push_back(attend(tokens, cache, {0, kContext}));
    }
    const auto row = [](const Tensor& x, int64_t index) { return slice(x, 0, index, index + 1); };
    const auto check_rows = [](const Tensor& y, const Tensors& rows) {
      const Tensor expected = concat(rows, 0);
      CHECK_CLOSE(slice(y, 0, 0, expected.size(0)).to_floats(), expected.to_floats(), 1e-5);
    };

    KvCache cache = empty_caches(type, kSlots);
    check_rows(attend(texts[2], cache, {0, 13, 2}), {slice(alone[2], 0, 0, 13)});
    check_rows(attend(texts[0], cache, {0, 5, 0}), {slice(alone[0], 0, 0, 5)});
    // Slot 0 takes a detour from among the anchor keys of a quantized cache.
    attend(junk, cache, {5, 9, 0});
    // The padding row names a position that slot 2 still needs.
    const Tensor two = concat({row(texts[2], 13), row(texts[0], 5), row(junk, 0)}, 0);
    check_rows(attend(two, cache, {0, 2, 2, 0, 2, 13, 5, 12}),
               {row(alone[2], 13), row(alone[0], 5)});
    check_rows(attend(slice(texts[0], 0, 6, 12), cache, {6, 6, 0}), {slice(alone[0], 0, 6, 12)});
    const Tensor three = concat({row(texts[1], 0), row(texts[2], 14), row(texts[0], 12)}, 0);
    check_rows(attend(three, cache, {0, 3, 1, 2, 0, 0, 14, 12}),
               {row(alone[1], 0), row(alone[2], 14), row(alone[0], 12)});
    const Tensor twice = concat({row(texts[1], 1), row(texts[2], 15), row(texts[1], 2)}, 0);
    check_rows(attend(twice, cache, {0, 3, 1, 2, 1, 1, 15, 2}),
               {row(alone[1], 1), row(alone[2], 15), row(alone[1], 2)});
  }
}

TEST(a_ring_gives_what_a_whole_cache_gives_far_past_the_window) {
  constexpr int64_t kWindow = 11;
  constexpr int32_t kRows = 24;
  constexpr int32_t kTokens = 30 * kRows;
  for (const char* type : {"f16", "q4_0", "turbo3_qjl"}) {
    const check::Context context(type);
    const auto caches = [type](int64_t capacity, bool is_ring) {
      const Tensor empty = empty_cache(type, {1, capacity, kHeadSize});
      return KvCache{empty, empty, is_ring};
    };
    KvCache whole = caches(kTokens, false);
    const StateRequest request = {"keys", StateRequest::Content::kKeys, {1, kHeadSize}, kWindow};
    KvCache ring = caches(allocate_states({request}, {kTokens, kRows, 1, type})[0].capacity, true);
    CHECK(ring.keys.size(1) < kTokens / 2);
    RandomTensors random(2);
    for (int32_t position = 0, count = 0; position + kRows <= kTokens; position += count) {
      count = random.integer(0, 2) == 0 ? random.integer(1, kRows) : kRows;
      const Tensors x =
          split(random.floats({kRows, 3 * kHeadSize}), {kHeadSize, kHeadSize, kHeadSize});
      const auto valid_results = [&](KvCache& cache) {
        const Tensor span({2}, std::vector{position, count});
        return slice(attention(x[0], x[1], x[2], cache, span, {.scale = 0.3, .window = kWindow}), 0,
                     0, count)
            .to_floats();
      };
      CHECK_CLOSE(valid_results(ring), valid_results(whole), 1e-5);
    }
  }
}

TEST(a_span_must_fit_the_rows) {
  const Tensor x = full({2, 4 * kKvHeads * kHeadSize}, 0);
  KvCache cache = empty_caches("f16", kSlots);
  CHECK_THROWS(attend(x, cache, {0, 2, 0, 1}), "i32[6]");
}

}  // namespace
}  // namespace packlane::testing
