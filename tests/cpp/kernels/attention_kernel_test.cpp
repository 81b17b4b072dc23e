// The tuned attention kernel against the eager head norm, rotary and attention ops.
#include "attention_calls.h"
#include "base/text.h"
#include "check.h"
#include "kernel_calls.h"
#include "kernels/abi/amx.h"
#include "random_tensors.h"
#include "state/state_spec.h"

namespace packlane::testing {
namespace {

using kernels::Pairing;

struct Heads {
  int64_t heads;
  int64_t kv_heads;
  int64_t size;
  int64_t rotary_pairs;
  Pairing pairing;
  std::string_view key_type = "f16";
  std::string_view value_type = "f16";
  AttentionOptions options = {.scale = 0.3};
  bool has_norms = false;
  /// 0 means that of a key.
  int64_t value_size = 0;
  bool has_biases = false;
};

constexpr Heads kSampleHeads[] = {
    {9, 3, 64, 32, Pairing::kAdjacent},
    {2, 2, 40, 20, Pairing::kHalves},
    {5, 1, 8, 3, Pairing::kAdjacent},
    {4, 2, 32, 6, Pairing::kHalves},
    {2, 1, 24, 0, Pairing::kAdjacent},
    {1, 1, 256, 128, Pairing::kHalves},
    {3, 1, 64, 32, Pairing::kAdjacent, "turbo4", "turbo3"},
    {2, 2, 80, 40, Pairing::kHalves, "turbo3", "turbo4"},
    {2, 1, 40, 4, Pairing::kAdjacent, "turbo2", "turbo8"},
    {1, 1, 24, 0, Pairing::kAdjacent, "turbo8", "turbo2"},
    {2, 1, 96, 0, Pairing::kAdjacent, "q8_0", "q4_0"},
    {2, 2, 64, 8, Pairing::kAdjacent, "q4_0", "q8_0"},
    {1, 1, 256, 0, Pairing::kAdjacent, "turbo2_qjl", "turbo3_qjl"},
    {2, 1, 8, 4, Pairing::kAdjacent, "turbo3_qjl", "turbo2_qjl"},
    {2, 1, 40, 0, Pairing::kAdjacent, "turbo4_qjl", "turbo8_qjl"},
    {2, 1, 48, 0, Pairing::kAdjacent, "turbo8_qjl", "f16"},
    {2, 1, 24, 0, Pairing::kAdjacent, "f16", "turbo4_qjl"},
    // Windows that start within a block, and past the block that holds their keys' anchor.
    {6, 2, 64, 32, Pairing::kHalves, "f16", "f16", {.scale = 0.3, .window = 70}, true},
    {2, 1, 24, 12, Pairing::kHalves, "f16", "f16", {.scale = 0.3, .soft_cap = 2, .window = 1}},
    {1, 1, 256, 0, Pairing::kHalves, "f16", "f16", {.scale = 0.3, .soft_cap = 5}, true},
    {2, 1, 64, 32, Pairing::kHalves, "q8_0", "q4_0", {.scale = 0.3, .soft_cap = 3, .window = 9}},
    {2, 1, 32, 16, Pairing::kHalves, "turbo4", "turbo3", {.scale = 0.3, .window = 33}, true},
    {1, 1, 256, 0, Pairing::kHalves, "turbo3_qjl", "turbo2", {.scale = 0.1, .window = 20}},
    {4, 2, 48, 8, Pairing::kHalves, "f16", "f16", {.scale = 0.3}, false, 32},
    {2, 1, 32, 8, Pairing::kHalves, "q8_0", "q4_0", {.scale = 0.3}, false, 96},
    {3, 1, 576, 0, Pairing::kHalves, "f16", "f16", {.scale = 0.05}, false, 512},
    {4, 2, 32, 8, Pairing::kHalves, "f16", "f16", {.scale = 0.3, .window = 40}, false, 0, true},
    {2, 1, 32, 0, Pairing::kHalves, "q8_0", "q8_0", {.scale = 0.3}, false, 0, true},
    {2, 1, 24, 4, Pairing::kHalves, "f16", "f16", {.scale = 0.3, .window = 50, .is_chunked = true}},
    {3, 1, 112, 0, Pairing::kHalves, "f16", "f16", {.scale = 0.1, .latent_size = 96}, false, 96},
};
/// More than two of the kernel's blocks of keys, and not a whole number of tiles.
constexpr int64_t kTokens = 299;
constexpr int64_t kContext = 304;
constexpr float kEpsilon = 0.25F;

/// The inputs of a whole sequence.
struct Sequence {
  Sequence(const Heads& layout, RandomTensors random)
      : heads(layout),
        queries(random.floats({kTokens, heads.heads * heads.size}, -2, 2)),
        keys(random.floats({kTokens, heads.kv_heads * heads.size}, -1, 3)),
        values(random.floats({kTokens, heads.kv_heads * value_size()})),
        cosines(random.floats({kTokens, std::max<int64_t>(1, heads.rotary_pairs)})),
        sines(random.floats(cosines.shape())),
        query_norm(random.floats({heads.size}, 0.5F, 2)),
        key_norm(random.floats({heads.size}, 0.5F, 2)),
        key_spec(kv_cache_spec(heads.key_type, {heads.kv_heads, kContext, heads.size})),
        value_spec(kv_cache_spec(heads.value_type, {heads.kv_heads, kContext, value_size()})) {
    if (heads.has_biases) {
      biases = {random.floats({heads.heads}, 0, 4), random.floats({heads.heads}, 0, 0.2F)};
    }
  }

  [[nodiscard]] bool is_latent() const { return heads.options.latent_size > 0; }

  [[nodiscard]] int64_t value_size() const {
    return heads.value_size > 0 ? heads.value_size : heads.size;
  }
  [[nodiscard]] int64_t output_width() const { return heads.heads * value_size(); }

  [[nodiscard]] std::vector<float> reference() const {
    const auto prepared = [this](const Tensor& plain, const Tensor& norm) {
      const Tensor x = heads.has_norms ? head_norm(plain, norm, kEpsilon) : plain;
      const RotaryAngles angles = {cosines, sines, heads.pairing == Pairing::kHalves};
      return heads.rotary_pairs == 0 ? x : rotary(x, angles, heads.size);
    };
    const Batch batch = {{kTokens}, Tensor({2}, std::vector<int32_t>{0, kTokens})};
    const auto unless_latent = [this](const Tensor& x) {
      return is_latent() ? std::nullopt : std::optional(x);
    };
    const KvCache cache =
        cache_write({empty_state(key_spec), unless_latent(empty_state(value_spec))},
                    prepared(keys, key_norm), unless_latent(values), batch);
    return attend(prepared(queries, query_norm), cache, batch, heads.options, biases).to_floats();
  }

  Heads heads;
  Tensor queries;
  Tensor keys;
  Tensor values;
  Tensor cosines;
  Tensor sines;
  Tensor query_norm;
  Tensor key_norm;
  TensorSpec key_spec;
  TensorSpec value_spec;
  HeadBiases biases;
};

struct Rows {
  size_t count;
  const float* queries;
  const float* keys;
  const float* values;
  const float* cosines;
  const float* sines;
};

/// For one sequence, and without the caches' bytes and the output.
kernels::Attention arguments_for(const Sequence& sequence, const Rows& rows, const int32_t* span) {
  const auto stored = [](const TensorSpec& cache) {
    return kernels::StoredCache{nullptr, cache_kind_of(cache).value(),
                                static_cast<size_t>(cache.stored_encoding().bits()),
                                static_cast<size_t>(cache.shape[2])};
  };
  const Heads& heads = sequence.heads;
  return {.queries = rows.queries,
          .keys = rows.keys,
          .values = sequence.is_latent() ? nullptr : rows.values,
          .query_norm = heads.has_norms ? floats_at(sequence.query_norm) : nullptr,
          .key_norm = heads.has_norms ? floats_at(sequence.key_norm) : nullptr,
          .epsilon = kEpsilon,
          .cosines = rows.cosines,
          .sines = rows.sines,
          .rotary_pairs = static_cast<size_t>(heads.rotary_pairs),
          .pairing = heads.pairing,
          .y = nullptr,
          .key_cache = stored(sequence.key_spec),
          .value_cache = stored(sequence.value_spec),
          .capacity = kContext,
          .is_ring = 0,
          .batch = {{rows.count, span}, kernels::SpanKind::kSequence, 1},
          .heads = static_cast<size_t>(heads.heads),
          .kv_heads = static_cast<size_t>(heads.kv_heads),
          .scale = heads.options.scale,
          .soft_cap = heads.options.soft_cap,
          .window = static_cast<size_t>(heads.options.window),
          .bidirectional = size_t{heads.options.bidirectional},
          .is_chunked = size_t{heads.options.is_chunked},
          .sinks = floats_at(sequence.biases.sinks),
          .slopes = floats_at(sequence.biases.slopes)};
}

void point_at(kernels::Attention& call, std::vector<uint16_t>& keys, std::vector<uint16_t>& values,
              float* y) {
  call.key_cache.bytes = reinterpret_cast<uint8_t*>(keys.data());
  call.value_cache.bytes = values.empty() ? nullptr : reinterpret_cast<uint8_t*>(values.data());
  call.y = y;
}

/// Feeds a sequence to the kernel piece by piece.
class KernelRun {
 public:
  KernelRun(const KernelLibrary& library, const Sequence& sequence, size_t groups)
      : y(kTokens * sequence.output_width(), kUntouched),
        key_cache(sequence.key_spec.stored_bytes() / 2, kStale),
        value_cache(sequence.is_latent() ? 0 : sequence.value_spec.stored_bytes() / 2, kStale),
        library_(library),
        sequence_(sequence),
        groups_(groups) {}

  void step(int32_t position) { dispatch(position, 1, 1, true, true); }

  void batch(int32_t position, int32_t count, size_t rows) {
    dispatch(position, count, rows, true, false);
    dispatch(position, count, rows, false, true);
  }

  /// An f16 NaN: what lies beyond the sequence must not reach a result.
  static constexpr uint16_t kStale = 0x7e00;

  std::vector<float> y;
  std::vector<uint16_t> key_cache;
  std::vector<uint16_t> value_cache;
  /// If it is not 0, the start of each cache is used as a ring.
  size_t ring_capacity = 0;
  /// What DescribeAmxProduct wrote, if the AMX core is to multiply.
  const void* amx_product = nullptr;

 private:
  void dispatch(int32_t position, int32_t count, size_t rows, bool appends, bool attends) {
    const auto rows_of = [position](const Tensor& x, bool wanted = true) {
      return wanted ? floats_at(x, position * x.size(1)) : nullptr;
    };
    const Rows inputs = {rows,
                         rows_of(sequence_.queries, attends),
                         rows_of(sequence_.keys, appends),
                         rows_of(sequence_.values, appends),
                         rows_of(sequence_.cosines),
                         rows_of(sequence_.sines)};
    const int32_t span[] = {position, count};
    kernels::Attention call = arguments_for(sequence_, inputs, span);
    point_at(call, key_cache, value_cache, y.data() + position * sequence_.output_width());
    call.amx_product = amx_product;
    call.is_ring = size_t{ring_capacity > 0};
    call.capacity = ring_capacity > 0 ? ring_capacity : kContext;
    library_.run(call, groups_);
  }

  const KernelLibrary& library_;
  const Sequence& sequence_;
  size_t groups_;
};

/// Feeds pieces of a sequence to several slots, and checks each against a run that had it alone.
class SlotRun {
 public:
  static constexpr size_t kSlots = 4;

  SlotRun(const KernelLibrary& library, const Sequence& sequence)
      : library_(library),
        sequence_(sequence),
        alone_(kSlots, KernelRun(library, sequence, 1)),
        key_cache_(kSlots * alone_[0].key_cache.size(), KernelRun::kStale),
        value_cache_(kSlots * alone_[0].value_cache.size(), KernelRun::kStale) {}

  void prefill(int32_t slot, int32_t count) {
    alone_[slot].batch(0, count, kTokens);
    std::vector<float> y(alone_[slot].y.size(), kUntouched);
    const Rows append = {kTokens,
                         nullptr,
                         floats_at(sequence_.keys),
                         floats_at(sequence_.values),
                         floats_at(sequence_.cosines),
                         floats_at(sequence_.sines)};
    dispatch(append, {0, count, slot}, y, false);
    dispatch(
        {kTokens, floats_at(sequence_.queries), nullptr, nullptr, append.cosines, append.sines},
        {0, count, slot}, y, false);
    CHECK(y == alone_[slot].y);
  }

  /// The rows from `count` on are padding.
  void step(int32_t count, const std::vector<int32_t>& slots,
            const std::vector<int32_t>& positions) {
    const int64_t width = sequence_.output_width();
    std::vector<float> expected;
    for (int32_t row = 0; row < count; ++row) {
      KernelRun& alone = alone_[slots[row]];
      alone.step(positions[row]);
      std::copy_n(alone.y.begin() + positions[row] * width, width, std::back_inserter(expected));
    }
    expected.resize(slots.size() * width, kUntouched);

    Tensors inputs = {sequence_.queries, sequence_.keys, sequence_.values, sequence_.cosines,
                      sequence_.sines};
    for (Tensor& input : inputs) {
      input = gather(input, Tensor({std::ssize(positions)}, positions));
    }
    std::vector<int32_t> span = {0, count};
    std::ranges::copy(slots, std::back_inserter(span));
    std::ranges::copy(positions, std::back_inserter(span));
    std::vector<float> y(expected.size(), kUntouched);
    dispatch({slots.size(), floats_at(inputs[0]), floats_at(inputs[1]), floats_at(inputs[2]),
              floats_at(inputs[3]), floats_at(inputs[4])},
             span, y, true);
    CHECK_CLOSE(y, expected, 0);
  }

  void check_caches() const {
    auto keys = key_cache_.begin();
    auto values = value_cache_.begin();
    for (const KernelRun& alone : alone_) {
      CHECK(std::equal(alone.key_cache.begin(), alone.key_cache.end(), keys));
      CHECK(std::equal(alone.value_cache.begin(), alone.value_cache.end(), values));
      keys += std::ssize(alone.key_cache);
      values += std::ssize(alone.value_cache);
    }
  }

 private:
  void dispatch(const Rows& rows, const std::vector<int32_t>& span, std::vector<float>& y,
                bool slot_for_each_row) {
    kernels::Attention call = arguments_for(sequence_, rows, span.data());
    point_at(call, key_cache_, value_cache_, y.data());
    call.batch.kind =
        slot_for_each_row ? kernels::SpanKind::kAnySlots : kernels::SpanKind::kOneSlot;
    call.batch.slots = kSlots;
    library_.run(call, 3);
  }

  const KernelLibrary& library_;
  const Sequence& sequence_;
  std::vector<KernelRun> alone_;
  std::vector<uint16_t> key_cache_;
  std::vector<uint16_t> value_cache_;
};

void for_each_sequence(const std::function<void(const KernelLibrary&, const Sequence&)>& body) {
  for_each_instruction_set([&body](const KernelLibrary& library) {
    for (const Heads& heads : kSampleHeads) {
      const check::Context context(text(heads.heads, " heads of ", heads.size, " in ",
                                        heads.key_type, " and ", heads.value_type));
      body(library, Sequence(heads, RandomTensors(1)));
    }
  });
}

TEST(attention_matches_the_reference) {
  for_each_sequence([](const KernelLibrary& library, const Sequence& sequence) {
    KernelRun run(library, sequence, 1);
    run.batch(0, kTokens, kTokens);
    const Tensor expected({kTokens, sequence.output_width()}, sequence.reference());
    if (!is_quantized_cache(sequence.key_spec) && !is_quantized_cache(sequence.value_spec)) {
      // The last bit of a norm may tip the odd key over to the next f16.
      CHECK_CLOSE(run.y, expected.to_floats(), sequence.heads.has_norms ? 5e-4 : 1e-5);
      return;
    }
    // A last bit may tip the odd code or scale over, so only the mean error is small.
    const Tensor errors = abs(Tensor(expected.shape(), run.y) - expected);
    CHECK_CLOSE(reduce_mean(errors, {0, 1}).to_floats(), std::vector<float>{0}, 1e-4);
  });
}

TEST(bidirectional_rows_see_what_a_last_causal_row_would) {
  for_each_instruction_set([](const KernelLibrary& library) {
    constexpr int32_t kCount = 150;
    const Heads heads = {4, 2, 40, 0, Pairing::kHalves, "f16", "f16", {.bidirectional = true}};
    const Sequence sequence(heads, RandomTensors(1));
    KernelRun run(library, sequence, 3);
    run.batch(0, kCount, kTokens);
    const Tensor y(sequence.queries.shape(), run.y);

    const auto eager = [&](const Tensor& queries, const AttentionOptions& options) {
      KvCache cache = {empty_state(sequence.key_spec), empty_state(sequence.value_spec)};
      const Tensor span({2}, std::vector<int32_t>{0, kCount});
      return attention(queries, sequence.keys, sequence.values, cache, span, options);
    };
    CHECK_CLOSE(slice(y, 0, 0, kCount).to_floats(),
                slice(eager(sequence.queries, heads.options), 0, 0, kCount).to_floats(), 1e-5);
    const Tensor first_query = broadcast_to(slice(sequence.queries, 0, 0, 1), y.shape());
    CHECK_CLOSE(slice(y, 0, 0, 1).to_floats(),
                slice(eager(first_query, {}), 0, kCount - 1, kCount).to_floats(), 1e-5);
  });
}

TEST(a_bidirectional_window_reaches_both_ways) {
  for_each_instruction_set([](const KernelLibrary& library) {
    Heads heads = {2, 1, 24, 0, Pairing::kHalves};
    heads.options = {.window = 3, .bidirectional = true};
    Sequence sequence(heads, RandomTensors(1));
    // With equal scores, a row gets the mean of the values that it sees.
    sequence.queries = sequence.queries * 0;
    KernelRun run(library, sequence, 3);
    run.batch(0, kTokens, kTokens);
    CHECK_CLOSE(run.y, sequence.reference(), 1e-5);
    const Tensor row = slice(Tensor(sequence.queries.shape(), run.y), 0, 128, 129);
    CHECK_CLOSE(slice(row, 1, 0, 24).to_floats(),
                reduce_mean(slice(sequence.values, 0, 126, 131), {0}).to_floats(), 1e-3);
  });
}

TEST(batches_give_the_same_bits_as_single_tokens) {
  for_each_sequence([](const KernelLibrary& library, const Sequence& sequence) {
    KernelRun stepwise(library, sequence, 2);
    for (int32_t position = 0; position < kTokens; ++position) {
      stepwise.step(position);
    }
    // The last batch's padding reaches past the context.
    KernelRun batched(library, sequence, 5);
    batched.batch(0, 3, 128);
    batched.batch(3, 128, 128);
    batched.batch(131, 128, 128);
    batched.batch(259, kTokens - 259, 128);
    CHECK_CLOSE(batched.y, stepwise.y, 0);
    CHECK(batched.key_cache == stepwise.key_cache);
    CHECK(batched.value_cache == stepwise.value_cache);
  });
}

TEST(attention_on_the_amx_core_is_near_the_usual_one_and_the_same_in_any_batch) {
  const auto visit = [](const KernelLibrary& library) {
    void* function = nullptr;
    library.run(kernels::DescribeAmxProduct{static_cast<void*>(&function)}, 1);
    for (const size_t sample : {1, 14, 17}) {
      constexpr int32_t kCount = 90;
      const Sequence sequence(kSampleHeads[sample], RandomTensors(1));
      KernelRun usual(library, sequence, 1);
      KernelRun whole = usual;
      whole.amx_product = static_cast<const void*>(&function);
      KernelRun pieces = whole;
      usual.batch(0, kCount, 128);
      whole.batch(0, kCount, 128);
      pieces.batch(0, 1, 128);
      pieces.batch(1, 66, 128);
      pieces.batch(67, kCount - 67, 128);
      CHECK(whole.y != usual.y);
      CHECK_CLOSE(whole.y, usual.y, 0.006);
      CHECK_CLOSE(pieces.y, whole.y, 0);
    }
  };
  for_each_instruction_set(visit, true);
}

TEST(padding_rows_reach_neither_the_output_nor_the_caches) {
  for_each_sequence([](const KernelLibrary& library, const Sequence& sequence) {
    KernelRun run(library, sequence, 3);
    run.batch(0, 5, 16);
    CHECK_EQ(std::ranges::count(run.y, kUntouched), (kTokens - 5) * sequence.output_width());
    for (const auto* cache : {&run.key_cache, &run.value_cache}) {
      const int64_t written = std::ssize(*cache) - std::ranges::count(*cache, KernelRun::kStale);
      CHECK_EQ(written, 5 * std::ssize(*cache) / kContext);
    }
  });
}

TEST(a_rewound_sequence_goes_on_like_a_fresh_one) {
  for_each_sequence([](const KernelLibrary& library, const Sequence& sequence) {
    KernelRun fresh(library, sequence, 1);
    fresh.batch(0, kTokens, kTokens);
    const Sequence other(sequence.heads, RandomTensors(2));
    // Among the anchor keys of a quantized cache, and after them.
    for (const int32_t position : {131, 150}) {
      KernelRun detour(library, other, 1);
      detour.key_cache = fresh.key_cache;
      detour.value_cache = fresh.value_cache;
      detour.batch(position, kTokens - position, kTokens);
      KernelRun rewound = fresh;
      rewound.key_cache = detour.key_cache;
      rewound.value_cache = detour.value_cache;
      rewound.step(position);
      rewound.batch(position + 1, kTokens - position - 1, kTokens);
      CHECK(rewound.y == fresh.y);
    }
  });
}

TEST(a_ring_gives_the_bits_of_a_whole_cache) {
  for_each_sequence([](const KernelLibrary& library, const Sequence& sequence) {
    constexpr int32_t kRows = 20;
    const Heads& heads = sequence.heads;
    const StateSpec state = allocate_states(
        {{"keys", StateRequest::Content::kKeys, {1, heads.size}, heads.options.window}},
        {kContext, kRows, 1, std::string(heads.key_type)})[0];
    CHECK_EQ(state.kind == StateKind::kRing, heads.options.window > 0);
    if (state.kind != StateKind::kRing) {
      return;
    }
    KernelRun whole(library, sequence, 1);
    whole.batch(0, kTokens, kTokens);
    KernelRun ring(library, sequence, 3);
    ring.ring_capacity = state.capacity;
    for (int32_t position = 0; position < kTokens; position += kRows + 1) {
      ring.step(position);
      ring.batch(position + 1, std::min<int32_t>(kRows, kTokens - position - 1), kRows);
    }
    CHECK_CLOSE(ring.y, whole.y, 0);
  });
}

TEST(each_slot_gives_the_bits_of_its_sequence_alone) {
  for_each_sequence([](const KernelLibrary& library, const Sequence& sequence) {
    SlotRun run(library, sequence);
    run.prefill(3, 135);
    run.prefill(0, 7);
    run.step(3, {3, 1, 0, 2}, {135, 0, 7, 0});
    run.step(2, {0, 3, 1, 1}, {8, 136, 5, 5});
    run.step(0, {0, 1, 2, 3}, {9, 1, 0, 137});
    run.step(4, {0, 1, 2, 3}, {9, 1, 0, 137});
    run.step(4, {3, 3, 0, 3}, {138, 139, 10, 140});
    run.check_caches();
  });
}

}  // namespace
}  // namespace packlane::testing
