// A workgroup writes one head of one row.
#include "backends/gpu/kernels/attention_call.h"
#include "encoding/turbo_quant_constants.h"
#include "ops/nn/kv_cache.h"
#include "packlane/tensor/ops.h"
#include "tensor/turbo_quant.h"

namespace packlane::gpu {
namespace {

constexpr int64_t kWritingThreads = 128;

/// Which rows a launch writes. A quantized key needs the anchor keys of its period in the cache.
enum class Rows : uint8_t { kAll, kAnchors, kOthers };

/// The parts of the mean of the anchor keys from `first_row` on, or zeros unless it `is_needed`.
Array anchor_of(Launch& launch, const TensorSpec& spec, const Buffer& cache, Scalar first_row,
                Scalar is_needed) {
  const Matrix keys = Matrix::of_cache(spec).value().in_groups_of(kCacheGroupSize);
  const SharedWords mean = launch.share(keys.columns());
  launch.distribute(keys.groups(), [&](Scalar group) {
    const auto add_key = [&](Scalar key, Scalars sums) {
      const Scalars values = keys.read(launch, cache.unchanging(), first_row + key, group);
      for (size_t i = 0; i < sums.size(); ++i) {
        sums[i] = sums[i] + values[i];
      }
      return sums;
    };
    const Scalars sums = loop(0, select(is_needed, turbo_quant::kAnchorKeys, 0), 1,
                              Scalars(keys.group_size(), 0.0), add_key);
    for (size_t i = 0; i < sums.size(); ++i) {
      mean.store(group * sums.size() + i, sums[i] / turbo_quant::kAnchorKeys);
    }
  });
  barrier();
  return {{{1, keys.columns()}}, [mean](Scalar index) { return mean.load(index); }};
}

/// `anchor` is in the cache's axes, and is taken off the vector.
Array encoded(Launch& launch, const TensorSpec& cache, const Array& vector,
              const std::optional<Array>& anchor) {
  const auto encode = [&cache](const Tensors& x) {
    const Tensor turned = to_cache_axes(x[0], cache);
    return Tensors{encode_vectors(
        x.size() > 1 ? turned - turbo_quant::join_parts(x[1], cache.stored_encoding()) : turned,
        cache)};
  };
  return evaluate_together(launch, encode, anchor ? Arrays{vector, *anchor} : Arrays{vector})[0];
}

void write_rows(ConversionContext& context, AttentionCall& call, Rows rows) {
  const AttentionSizes& sizes = call.sizes;
  Launch launch(context, {sizes.kv_heads, sizes.batch.rows}, kWritingThreads);
  const Sequences sequences(launch, sizes.batch, call["span"]);
  std::vector<std::string_view> roles = {"key_cache"};
  if (call.has("value_cache") && rows != Rows::kAnchors) {
    roles.emplace_back("value_cache");
  }
  std::vector<Buffer> caches;
  caches.reserve(roles.size());
  for (const std::string_view role : roles) {
    caches.push_back(launch.update(call[role]));
  }
  const Scalar row = launch.workgroup(1);
  const Scalar position = sequences.position(row);
  const Scalar place = call.cache_row(sequences.slot(row), launch.workgroup(0), position);
  const Scalar in_period = position % int64_t{turbo_quant::kAnchorPeriod};
  const Scalar is_anchor = less(in_period, turbo_quant::kAnchorKeys);
  Scalar is_written = less(row, sequences.count());
  if (!call.attributes.flag("ring")) {
    is_written = is_written & less(position, sizes.capacity);
  }
  when(rows == Rows::kAnchors ? is_written & is_anchor : is_written, [&] {
    const Arrays vectors =
        call.evaluate_heads(launch, row, launch.workgroup(0), 1, vectors_to_store);
    const TensorSpec& keys = call["key_cache"].spec;
    const auto write_key = [&] {
      const std::optional<Array> anchor =
          is_quantized_cache(keys) && rows != Rows::kAnchors
              ? std::optional(anchor_of(launch, keys, caches[0], place - in_period, !is_anchor))
              : std::nullopt;
      store_together(launch, encoded(launch, keys, vectors[0], anchor), caches[0], place);
    };
    when(rows == Rows::kOthers ? !is_anchor : Scalar::constant(Type::kBool, 1), write_key);
    if (caches.size() > 1) {
      store_together(launch, encoded(launch, call["value_cache"].spec, vectors[1], std::nullopt),
                     caches[1], place);
    }
  });
  const SsaValues written = launch.finish("cache_write");
  for (size_t i = 0; i < roles.size(); ++i) {
    call.replace(roles[i], written[i]);
  }
}

}  // namespace

void emit_cache_write(ConversionContext& context, AttentionCall& call) {
  if (is_quantized_cache(call["key_cache"].spec) && call.sizes.batch.rows > 1) {
    write_rows(context, call, Rows::kAnchors);
    write_rows(context, call, Rows::kOthers);
  } else {
    write_rows(context, call, Rows::kAll);
  }
}

}  // namespace packlane::gpu
