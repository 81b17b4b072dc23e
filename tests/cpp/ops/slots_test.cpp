// The definition of attention over slots, which the portable lowering compiles.
#include "check.h"
#include "random_tensors.h"
#include "ops/nn/decoder_ops.h"
#include "ops/nn/kv_cache.h"

namespace packlane::testing {
namespace {

constexpr int64_t kSlots = 3;
constexpr int64_t kKvHeads = 2;
constexpr int64_t kHeadSize = 32;
constexpr int64_t kContext = 16;

KvCache empty_caches(std::string_view type, int64_t slots) {
  const TensorSpec spec = kv_cache_spec(type, {slots * kKvHeads, kContext, kHeadSize});
  std::vector<std::byte> zeros(spec.stored_bytes());
  const Tensor empty(TensorData(spec.shape, spec.stored_encoding(),
                                SharedBytes::own(std::move(zeros)), BlockOrder::row_major(),
                                spec.dtype));
  return {empty, empty};
}

/// Each row of x holds a token's queries, keys and values.
Tensor attend(const Tensor& x, KvCache& cache, const std::vector<int32_t>& span) {
  constexpr int64_t kWidth = kKvHeads * kHeadSize;
  const Tensors parts = split(x, {2 * kWidth, kWidth, kWidth});
  return attention(parts[0], parts[1], parts[2], cache, Tensor({std::ssize(span)}, span),
                   {.scale = 0.3, .window = 11});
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
  }
}

TEST(a_span_must_fit_the_rows_and_the_caches) {
  const Tensor x = full({2, 4 * kKvHeads * kHeadSize}, 0);
  KvCache cache = empty_caches("f16", kSlots);
  CHECK_THROWS(attend(x, cache, {0, 2, 0, 1}), "with slots i32[3] or i32[6]");
  CHECK_THROWS(attend(x, cache, {0, 2}), "do not fit caches");
}

}  // namespace
}  // namespace packlane::testing
