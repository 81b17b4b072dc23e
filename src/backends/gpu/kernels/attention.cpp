// Attention in blocks, with a running softmax. A workgroup takes a few heads of one row that share
// their keys, and for a reply only every nth block of the context. A second kernel merges those
// splits. The blocks are fixed by position, so a row's result does not depend on its batch.
#include <algorithm>
#include <bit>
#include <numeric>

#include "backends/gpu/kernels/attention_call.h"
#include "backends/gpu/kernels/products.h"
#include "base/arithmetic.h"
#include "encoding/turbo_quant_constants.h"
#include "ops/nn/activation.h"
#include "ops/nn/kv_cache.h"
#include "packlane/graph/graph.h"
#include "packlane/tensor/ops.h"
#include "tensor/turbo_quant.h"

namespace packlane::gpu {
namespace {

/// A block has a thread for each key. It is one period of a quantized cache, so its first keys are
/// the anchors of the others.
constexpr int64_t kBlockKeys = turbo_quant::kAnchorPeriod;
constexpr int64_t kMostSharingHeads = 4;
/// The shared words for the queries of a workgroup, which are also rotated there.
constexpr int64_t kQueryWords = 1152;
constexpr double kLowestScore = std::numeric_limits<float>::lowest();

/// The caches as matrices. The values are `value_groups` groups from `first_value_group` on.
struct CacheMatrices {
  CacheMatrices(const Matrix& key_matrix, const Matrix& value_matrix, const AttentionSizes& sizes,
                bool is_latent)
      : keys(key_matrix.in_groups_of(kCacheGroupSize)),
        values(value_matrix.in_groups_of(
            is_latent ? std::gcd(std::gcd(sizes.key_size, sizes.value_size), kCacheGroupSize)
                      : kCacheGroupSize)),
        value_groups(is_latent ? sizes.value_size / values.group_size() : values.groups()),
        first_value_group(values.groups() - value_groups) {}

  [[nodiscard]] int64_t value_columns() const { return value_groups * values.group_size(); }

  Matrix keys;
  Matrix values;
  int64_t value_groups;
  int64_t first_value_group;
};

std::optional<CacheMatrices> matrices_of(const NamedOperands<TensorSpec>& call) {
  const std::optional<Matrix> keys = Matrix::of_cache(call["key_cache"]);
  const std::optional<Matrix> values =
      call.has("value_cache") ? Matrix::of_cache(call["value_cache"]) : keys;
  if (!keys || !values) {
    return std::nullopt;
  }
  const bool is_latent = !call.has("value_cache") && call.has("queries");
  return CacheMatrices(*keys, *values, AttentionSizes(call), is_latent);
}

/// Writes [rows, heads, splits, value columns + 2]: the weighted sum of the values, the largest
/// score, and the sum of the weights.
class BlockAttention {
 public:
  BlockAttention(ConversionContext& context, const AttentionCall& call, int64_t splits)
      : call_(call),
        sizes_(call.sizes),
        options_(AttentionOptions::parse(call.attributes)),
        caches_(matrices_of({specs_of(call.values()), call.attributes}).value()),
        heads_(heads_at_once()),
        splits_(splits),
        launch_(context, {splits, sizes_.heads / heads_, sizes_.batch.rows}, kBlockKeys),
        sequences_(launch_, sizes_.batch, call["span"]),
        row_(launch_.workgroup(2)),
        first_head_(launch_.workgroup(1) * heads_),
        queries_(launch_.share(heads_ * caches_.keys.columns())),
        weights_(launch_.share((1 + kCacheGroupSize) * kBlockKeys)),
        value_lanes_(
            static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(caches_.value_groups)))) {}

  SsaValue emit() {
    const Buffer output =
        launch_.write({{sizes_.batch.rows, sizes_.heads, splits_, caches_.value_columns() + 2}});
    when(less(row_, sequences_.count()), [&] {
      stage_queries();
      const auto [first, last] = visible_positions();
      const Scalar first_block = first / kBlockKeys;
      const Scalar own_block =
          first_block + (launch_.workgroup(0) + splits_ - first_block % splits_) % splits_;
      // Each head carries its largest score, and this thread's sums of weights and of values.
      Scalars carried;
      for (int64_t head = 0; head < heads_; ++head) {
        carried.emplace_back(kLowestScore);
        carried.insert(carried.end(), 1 + caches_.values.group_size(), 0.0);
      }
      store_sums(loop(own_block, last / kBlockKeys + 1, splits_, carried,
                      [&, first = first, last = last](Scalar block, const Scalars& so_far) {
                        return add_block(block * kBlockKeys, first, last, so_far);
                      }),
                 output);
    });
    return launch_.finish("attention")[0];
  }

 private:
  [[nodiscard]] int64_t heads_at_once() const {
    int64_t heads = std::min(kMostSharingHeads, kQueryWords / caches_.keys.columns());
    while (sizes_.heads / sizes_.kv_heads % heads != 0) {
      --heads;
    }
    return heads;
  }

  [[nodiscard]] int64_t carried_by_a_head() const { return 2 + caches_.values.group_size(); }

  [[nodiscard]] Scalar cache_row(Scalar position) const {
    return call_.cache_row(sequences_.slot(row_), first_head_ / (sizes_.heads / sizes_.kv_heads),
                           position);
  }

  [[nodiscard]] std::pair<Scalar, Scalar> visible_positions() const {
    const Scalar own = sequences_.position(row_);
    Scalar last = options_.bidirectional ? maximum(sequences_.last_position(row_), 0) : own;
    if (!call_.attributes.flag("ring")) {
      last = minimum(last, sizes_.capacity - 1);
    }
    const int64_t window = options_.window;
    if (window == 0) {
      return {0, last};
    }
    return {options_.is_chunked ? own - own % window : maximum(own - (window - 1), 0),
            options_.bidirectional ? minimum(last, own + (window - 1)) : last};
  }

  void stage_queries() {
    const auto prepare = [this](const NamedOperands<Tensor>& call) {
      const TensorSpec& cache = call_["key_cache"].spec;
      const Tensor turned = to_cache_axes(reshape(prepared_queries(call), {heads_, -1}), cache);
      return Tensors{turbo_quant::query_for_parts(turned, cache.stored_encoding()) *
                     options_.scale};
    };
    const Array queries = call_.evaluate_heads(launch_, row_, first_head_, heads_, prepare)[0];
    launch_.distribute(element_count(queries.spec.shape),
                       [&](Scalar index) { queries_.store(index, queries.at(index)); });
    barrier();
  }

  /// The products of this thread's key with each query.
  Scalars key_products(Scalar position) {
    const Matrix& keys = caches_.keys;
    const Scalar row = cache_row(position);
    return loop(0, keys.groups(), 1, Scalars(heads_, 0.0), [&](Scalar group, Scalars sums) {
      const Scalars key = keys.read(launch_, launch_.read(call_["key_cache"]), row, group);
      for (int64_t head = 0; head < heads_; ++head) {
        for (int64_t i = 0; i < keys.group_size(); ++i) {
          const Scalar query =
              queries_.load(group * keys.group_size() + (head * keys.columns() + i));
          sums[head] = multiply_add(query, key[i], sums[head]);
        }
      }
      return sums;
    });
  }

  /// A query's product with the mean of the anchor keys is the mean of its products with them.
  Scalars with_anchors(Scalars products) {
    for (int64_t head = 0; head < heads_; ++head) {
      weights_.store(launch_.thread() + head * kBlockKeys, products[head]);
    }
    barrier();
    for (int64_t head = 0; head < heads_; ++head) {
      Scalar sum = 0.0;
      for (size_t key = 0; key < turbo_quant::kAnchorKeys; ++key) {
        sum = sum + weights_.load(head * kBlockKeys + key);
      }
      const Scalar is_anchor = less(launch_.thread(), turbo_quant::kAnchorKeys);
      products[head] = products[head] + select(is_anchor, 0, sum / turbo_quant::kAnchorKeys);
    }
    barrier();
    return products;
  }

  Scalars scores_of(Scalar position, Scalar is_visible, Scalar last) {
    const bool has_anchors = is_quantized_cache(call_["key_cache"].spec);
    Scalars scores = when(has_anchors ? less_equal(position, last) : is_visible,
                          Scalars(heads_, 0.0), [&] { return key_products(position); });
    scores = has_anchors ? with_anchors(scores) : scores;
    const auto cap = [this](const Tensors& x) {
      return Tensors{soft_capped(x[0], options_.soft_cap)};
    };
    for (int64_t head = 0; head < heads_; ++head) {
      Scalar score = evaluate_scalar(launch_, cap, {scores[head]});
      if (call_.has("slopes")) {
        const Scalar distance = math("absf", to_float(sequences_.position(row_) - position));
        score = score - launch_.read(call_["slopes"])[first_head_ + head] * distance;
      }
      scores[head] = select(is_visible, score, kLowestScore);
    }
    return scores;
  }

  Scalars add_block(Scalar start, Scalar first, Scalar last, Scalars carried) {
    const Scalar position = start + launch_.thread();
    const Scalar is_visible = less_equal(first, position) & less_equal(position, last);
    const Scalars scores = scores_of(position, is_visible, last);
    const Scalars peaks = launch_.reduce("maximum", scores, kBlockKeys);
    for (int64_t head = 0; head < heads_; ++head) {
      const std::span own =
          std::span(carried).subspan(head * carried_by_a_head(), carried_by_a_head());
      const Scalar peak = maximum(own[0], peaks[head]);
      const Scalar shrinking = math("exp", own[0] - peak);
      for (Scalar& sum : own.subspan(1)) {
        sum = sum * shrinking;
      }
      const Scalar weight = select(is_visible, math("exp", scores[head] - peak), 0);
      weights_.store(launch_.thread() + head * kBlockKeys, weight);
      own[0] = peak;
    }
    barrier();
    // Now neighbouring threads take neighbouring groups of a value, and turns at the keys.
    const Scalar group = minimum(launch_.thread() % value_lanes_, caches_.value_groups - 1);
    const auto add_value = [&](Scalar key, Scalars sums) {
      const Scalars value =
          caches_.values.read(launch_, launch_.read(call_.value_cache()), cache_row(start + key),
                              group + caches_.first_value_group);
      for (int64_t head = 0; head < heads_; ++head) {
        const Scalar weight = weights_.load(key + head * kBlockKeys);
        sums[head * carried_by_a_head() + 1] = sums[head * carried_by_a_head() + 1] + weight;
        for (size_t i = 0; i < value.size(); ++i) {
          Scalar& sum = sums[head * carried_by_a_head() + 2 + i];
          sum = multiply_add(weight, value[i], sum);
        }
      }
      return sums;
    };
    carried =
        loop(maximum(first - start, 0) + launch_.thread() / value_lanes_,
             minimum(last - start + 1, kBlockKeys), kBlockKeys / value_lanes_, carried, add_value);
    barrier();
    return carried;
  }

  /// Adds up the sums of the threads that took turns at the keys.
  void store_sums(const Scalars& carried, const Buffer& output) {
    const int64_t columns = caches_.value_columns();
    const int64_t size = caches_.values.group_size();
    for (int64_t head = 0; head < heads_; ++head) {
      const auto own = carried.begin() + head * carried_by_a_head();
      for (int64_t i = 0; i <= size; ++i) {
        weights_.store(launch_.thread() + i * kBlockKeys, own[1 + i]);
      }
      barrier();
      const Scalar first =
          ((row_ * sizes_.heads + first_head_ + head) * splits_ + launch_.workgroup(0)) *
          (columns + 2);
      launch_.distribute(columns + 2, [&](Scalar column) {
        const Scalar place =
            select(less(column, columns), (column % size + 1) * kBlockKeys + column / size, 0);
        const Scalar sum =
            loop(0, kBlockKeys, value_lanes_, {0.0}, [&](Scalar thread, const Scalars& so_far) {
              return Scalars{so_far[0] + weights_.load(place + thread)};
            })[0];
        output.store(first + column, select(equal(column, columns), own[0], sum));
      });
      barrier();
    }
  }

  const AttentionCall& call_;
  const AttentionSizes& sizes_;
  AttentionOptions options_;
  CacheMatrices caches_;
  /// Those of one workgroup.
  int64_t heads_;
  int64_t splits_;
  Launch launch_;
  Sequences sequences_;
  Scalar row_;
  Scalar first_head_;
  SharedWords queries_;
  /// Those of a block for each head. At the end it holds the sums of one head.
  SharedWords weights_;
  /// The threads that share one value, of which the last few may have no group.
  int64_t value_lanes_;
};

/// A workgroup takes one head of one row.
SsaValue emit_merge(ConversionContext& context, const AttentionCall& call, const SsaValue& splits,
                    const TensorSpec& result) {
  Launch launch(context, {call.sizes.batch.rows * call.sizes.heads}, kBlockKeys);
  const Scalar head = launch.workgroup(0);
  const Shape shape = {splits.spec.shape[2], splits.spec.shape[3]};
  Arrays inputs = {window_of(launch.read(splits), shape, head * element_count(shape))};
  if (call.has("sinks")) {
    inputs.push_back(window_of(launch.read(call["sinks"]), {1}, head % call.sizes.heads));
  }
  const auto merge = [&](const Tensors& x) {
    const int64_t columns = shape[1] - 2;
    const Tensor peaks = slice(x[0], 1, columns, columns + 1);
    const Tensor peak = reduce_max(peaks, {0}, true);
    const Tensor weights = exp(peaks - peak);
    Tensor total = reduce_sum(weights * slice(x[0], 1, columns + 1, columns + 2), {0}, true);
    total = x.size() > 1 ? total + exp(x[1] - peak) : total;
    const Tensor mixed = reduce_sum(weights * slice(x[0], 1, 0, columns), {0}, true) / total;
    const TensorSpec& cache = call.value_cache().spec;
    return Tensors{from_cache_axes(turbo_quant::join_parts(mixed, cache.stored_encoding()), cache)};
  };
  const Buffer y = launch.write(result);
  const Sequences sequences(launch, call.sizes.batch, call["span"]);
  when(less(head / call.sizes.heads, sequences.count()),
       [&] { store_together(launch, evaluate_together(launch, merge, inputs)[0], y, head); });
  return launch.finish("attention_merge")[0];
}

SsaValues emit_attention(ConversionContext& context, const Node& node, const SsaValues& operands) {
  AttentionCall call(operands, node.attributes);
  SsaValues results;
  if (call.has("keys")) {
    emit_cache_write(context, call);
    results = call.has("value_cache") ? SsaValues{call["key_cache"], call["value_cache"]}
                                      : SsaValues{call["key_cache"]};
  }
  if (call.has("queries")) {
    // The rows of a prompt fill the GPU by themselves.
    const int64_t splits = is_prompt(call.sizes.batch.rows, call["span"])
                               ? 1
                               : std::min(divide_up(call.sizes.capacity, kBlockKeys),
                                          profile_of(context).context_splits);
    results.insert(
        results.begin(),
        emit_merge(context, call, BlockAttention(context, call, splits).emit(), node.outputs[0]));
  }
  return results;
}

std::optional<Obstacle> attention_obstacle(const TensorSpecs& operands,
                                           const Attributes& attributes) {
  const NamedOperands<TensorSpec> call(operands, attributes);
  const std::optional<CacheMatrices> caches = matrices_of(call);
  const bool is_row_major = std::ranges::all_of(operands, [](const TensorSpec& operand) {
    return operand.stored_order() == BlockOrder::row_major();
  });
  if (!caches || !is_row_major || caches->keys.columns() > kQueryWords ||
      caches->value_groups > kBlockKeys) {
    return Obstacle{call.index_of("key_cache"), "the GPU's attention does not take this head size"};
  }
  return std::nullopt;
}

int64_t attention_bytes(const TensorSpecs& operands, const Attributes& attributes) {
  const AttentionSizes sizes({operands, attributes});
  return sizes.batch.rows * sizes.heads * (2 * sizes.value_size + 2) * size_of(DType::kF32);
}

}  // namespace

std::vector<Kernel> attention_kernels() {
  std::vector<Kernel> entries;
  for (const Op* op : {&kCacheWriteOp, &kAttendOp, &kAttentionOp}) {
    entries.push_back({op, emit_attention, attention_obstacle, nullptr, attention_bytes});
  }
  return entries;
}

}  // namespace packlane::gpu
