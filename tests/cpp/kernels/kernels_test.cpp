// The tuned matvec, matmul and gather of every format, against the eager reference.
#include <limits>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "check.h"
#include "kernel_calls.h"
#include "ops/nn/activation.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

using kernels::Combine;

struct Sizes {
  int64_t tokens;
  int64_t rows;
  int64_t blocks;
  size_t groups;
};

/// A dense row is given a length that no vector divides.
int64_t columns_for(const Format& format, int64_t blocks) {
  const int64_t whole_groups =
      std::max<int64_t>(kernels::kGroupSize, format.encoding.block_elements());
  return blocks * (format.encoding.is_per_element() ? 13 : whole_groups);
}

int64_t blocks_to_cover(const Format& format, int64_t columns) {
  return columns / columns_for(format, 1) + 1;
}

/// Values that 8-bit codes hold exactly, with another scale for each group. With them a kernel must
/// match the reference to within float rounding.
Tensor exact_activations(RandomTensors& random, int64_t tokens, int64_t columns) {
  std::vector<float> values;
  while (std::ssize(values) < tokens * columns) {
    const float scale = static_cast<float>(random.integer(1, 16)) / 1024;
    const int peak_at = random.integer(0, kernels::kGroupSize - 1);
    for (int i = 0; std::cmp_less(i, kernels::kGroupSize); ++i) {
      const int code = i == peak_at ? 127 - 254 * random.integer(0, 1) : random.integer(-127, 127);
      values.push_back(scale * static_cast<float>(code));
    }
  }
  values.resize(tokens * columns);
  values.shrink_to_fit();
  return {{tokens, columns}, std::move(values)};
}

Product random_product(RandomTensors& random, const Format& format, const Sizes& sizes) {
  const int64_t columns = columns_for(format, sizes.blocks);
  return {exact_activations(random, sizes.tokens, columns),
          random.weight(format, {sizes.rows, columns})};
}

Tensor reference(const Product& product) {
  Tensor x = product.x;
  if (product.norm) {
    x = product.norm_bias ? layer_norm(x, *product.norm, *product.norm_bias, Product::kEpsilon)
                          : rms_norm(x, *product.norm, Product::kEpsilon);
  }
  Tensor y = linear(x, product.weight) * product.scale.value_or(full({}, 1)) +
             product.bias.value_or(full({}, 0));
  if (!product.other) {
    return product.combine == Combine::kActivate ? activate(product.activation, y) : y;
  }
  if (product.combine == Combine::kAdd) {
    return y + *product.other;
  }
  return gated(product.activation, *product.other, y);
}

void check_product(const FormatCalls& tuned, const Product& product, size_t groups) {
  const Tensor expected = reference(product);
  const std::vector<float> stepwise = tuned.run_matvec(product, groups);
  CHECK_CLOSE(stepwise, expected.to_floats(), 2e-5 * (1 + peak_of(expected)));
  CHECK_CLOSE(tuned.run_matmul(product, groups), stepwise, 0);
}

TEST(products_match_the_reference_on_ragged_shapes) {
  for_each_tuned_format([](const FormatCalls& tuned) {
    RandomTensors random(1);
    const int64_t many = blocks_to_cover(tuned.format, 1700);
    for (const Sizes& sizes :
         {Sizes{1, 1, 1, 1}, Sizes{2, 7, 2, 3}, Sizes{3, 24, 3, 2}, Sizes{4, 32, 1, 1},
          Sizes{3, 83, many, 2}, Sizes{5, 75, 3, 4}, Sizes{7, 41, many, 2}, Sizes{11, 83, many, 1},
          Sizes{14, 75, 2, 7}, Sizes{18, 75, 2, 4},
          Sizes{263, 19, blocks_to_cover(tuned.format, 800), 1}}) {
      const check::Context context(text(sizes.tokens, " tokens and ", sizes.rows, " rows"));
      check_product(tuned, random_product(random, tuned.format, sizes), sizes.groups);
    }
  });
}

TEST(norm_scale_bias_and_each_combine_are_applied) {
  for_each_tuned_format([](const FormatCalls& tuned) {
    RandomTensors random(2);
    for (const Combine combine :
         {Combine::kNone, Combine::kAdd, Combine::kGate, Combine::kActivate}) {
      const check::Context context(text("combine ", static_cast<int>(combine)));
      Product product = random_product(random, tuned.format, {6, 43, 3, 2});
      product.combine = combine;
      if (combine != Combine::kNone && combine != Combine::kActivate) {
        product.other = random.floats({6, 43}, -6, 6);
        check_product(tuned, product, 2);
      }
      product.scale = full({1}, 0.3);
      product.bias = random.floats({43});
      // Dividing by the norm's weight keeps the normalised values exact in 8 bits.
      product.norm = random.floats({product.x.size(1)}, 0.5F, 2);
      product.x = product.x / *product.norm;
      check_product(tuned, product, 2);
    }
  });
}

TEST(a_layer_norm_centres_rows_that_are_far_from_zero) {
  for_each_tuned_format([](const FormatCalls& tuned) {
    RandomTensors random(8);
    Product product = random_product(random, tuned.format, {1, 43, 3, 2});
    const Shape row = {product.x.size(1)};
    // The bias is chosen so that the normalised values are exact in 8 bits.
    const Tensor exact = product.x;
    product.x = random.floats(exact.shape(), 5, 7);
    product.norm = random.floats(row, 0.5F, 2);
    product.norm_bias =
        reshape(exact - layer_norm(product.x, *product.norm, full(row, 0), Product::kEpsilon), row);
    check_product(tuned, product, 2);
  });
}

TEST(a_post_norm_adds_its_residual_and_leaves_padding_rows_alone) {
  for_each_instruction_set([](const KernelLibrary& library) {
    RandomTensors random(9);
    const Tensor x = random.floats({7, 45}, -3, 5);
    const Tensor norm = random.floats({45});
    const int32_t span[] = {0, 5};
    for (const auto& residual : {std::optional<Tensor>(), std::optional(random.floats({7, 45}))}) {
      std::vector<float> y(element_count(x.shape()), kUntouched);
      library.run(kernels::PostNorm{{floats_at(x), floats_at(norm), nullptr, 0.5, 45},
                                    floats_at(residual),
                                    y.data(),
                                    {7, span}},
                  3);
      const Tensor whole = rms_norm(x, norm, 0.5) + residual.value_or(full({}, 0));
      CHECK_CLOSE(y, pad(slice(whole, 0, 0, 5), {0, 0}, {2, 0}, kUntouched).to_floats(), 1e-5);
    }
  });
}

TEST(a_slot_is_copied_in_whole_steps_and_the_rest_of_the_cache_stays) {
  for_each_instruction_set([](const KernelLibrary& library) {
    // Slots, heads, positions, and the elements of a vector.
    const Tensor before = RandomTensors(10).floats({3, 5, 48, 2});
    const auto copied = [&](const std::vector<int32_t>& places) {
      std::vector<float> cache = before.to_floats();
      constexpr size_t kPositionBytes = 2 * sizeof(float);
      library.run(kernels::CopySlot{reinterpret_cast<uint8_t*>(cache.data()), places.data(), 3, 5,
                                    48 * kPositionBytes, kPositionBytes},
                  2);
      return cache;
    };
    const Tensor last = slice(before, 0, 2, 3);
    const Tensor others = slice(before, 0, 1, 3);
    const Tensor mixed =
        concat({slice(last, 2, 0, 32), slice(slice(before, 0, 0, 1), 2, 32, 48)}, 2);
    CHECK_EQ(copied({2, 0, 17}), concat({mixed, others}, 0).to_floats());
    CHECK_EQ(copied({1, 1, 17}), before.to_floats());
    // Places outside the cache are moved to its edge.
    CHECK_EQ(copied({7, -1, 1000}), concat({last, others}, 0).to_floats());
  });
}

TEST(a_gate_far_from_zero_stays_finite) {
  for_each_tuned_format([](const FormatCalls& tuned) {
    RandomTensors random(3);
    Product product = random_product(random, tuned.format, {1, 4, 1, 1});
    product.other = Tensor({1, 4}, std::vector<float>{-1000, -90, 90, 1000});
    for (size_t kind = 0; kind <= static_cast<size_t>(Activation::kClampedSwiglu); ++kind) {
      product.combine = Combine::kGate;
      product.activation = static_cast<Activation>(kind);
      check_product(tuned, product, 1);
    }
  });
}

TEST(activations_are_rounded_to_the_nearest_code) {
  for_each_tuned_format([](const FormatCalls& tuned) {
    if (tuned.format.encoding.is_per_element()) {
      return;
    }
    RandomTensors random(4);
    Product product = random_product(random, tuned.format, {5, 20, 3, 1});
    const Tensor groups = reshape(product.x, {-1, kernels::kGroupSize});
    const Tensor peaks = reduce_max(abs(groups), {1}, true);
    const Tensor noise = random.floats(groups.shape(), -0.45F, 0.45F) * peaks / 127;
    const Tensor expected = reference(product);
    product.x =
        reshape(select(less(abs(groups), peaks), groups + noise, groups), product.x.shape());
    CHECK_CLOSE(tuned.run_matvec(product, 1), expected.to_floats(), 2e-5 * peak_of(expected));
    CHECK_CLOSE(tuned.run_matmul(product, 1), expected.to_floats(), 2e-5 * peak_of(expected));
  });
}

/// One row for each byte value, with all its codes made of that byte. A field that moves in units
/// of 2 bytes holds f16 scales, which are set to about 1. Rows that are invalid, or that have a
/// huge scale elsewhere, are left out.
Tensor uniform_rows(const Format& format, int64_t columns) {
  const TensorEncoding& encoding = format.encoding;
  const auto rows_of = [&](const std::vector<uint8_t>& values) {
    std::vector<uint8_t> bytes;
    for (const uint8_t value : values) {
      for (int64_t block = 0; block < columns / encoding.block_elements(); ++block) {
        for (const BlockField& field : encoding.fields()) {
          bytes.insert(bytes.end(), field.bytes, field.unit == 2 ? 0x3c : value);
        }
      }
    }
    bytes.insert(bytes.end(), encoding.trailer_bytes(), 0x3f);
    return Tensor(
        TensorData({std::ssize(values), columns}, encoding, SharedBytes::own(std::move(bytes))));
  };
  std::vector<uint8_t> valid(256);
  std::iota(valid.begin(), valid.end(), 0);
  std::erase_if(valid, [&](uint8_t value) {
    try {
      rows_of({value});
      return false;
    } catch (const Error&) {
      return true;
    }
  });
  const std::vector<float> peaks = reduce_max(abs(rows_of(valid)), {1}).to_floats();
  std::vector<uint8_t> tame;
  for (size_t i = 0; i < valid.size(); ++i) {
    if (peaks[i] < 1e4F) {
      tame.push_back(valid[i]);
    }
  }
  CHECK(tame.size() >= 64);
  return rows_of(tame);
}

TEST(extreme_codes_do_not_saturate) {
  for_each_tuned_format([](const FormatCalls& tuned) {
    if (tuned.format.encoding.is_per_element()) {
      return;
    }
    const Tensor weight = uniform_rows(tuned.format, columns_for(tuned.format, 2));
    const Shape row = {1, weight.size(1)};
    const auto signs_by_bit = [&](int bit) {
      return cast(reshape(iota(row[1]) & bit, row), DType::kF32) * (2.0 / bit) - 1;
    };
    const Tensor few = concat({full(row, 1), full(row, -1), signs_by_bit(1)}, 0);
    check_product(tuned, {few, weight}, 1);
    // A larger batch may have another form of products.
    const Tensor more = concat({few, signs_by_bit(2), signs_by_bit(4), signs_by_bit(8)}, 0);
    check_product(tuned, {concat({more, -more}, 0), weight}, 1);
  });
}

TEST(zeros_give_zeros_and_a_nan_or_infinity_is_not_hidden) {
  for_each_tuned_format([](const FormatCalls& tuned) {
    RandomTensors random(5);
    const int64_t columns = columns_for(tuned.format, 2);
    std::vector<float> x(3 * columns);
    x[columns + 3] = std::numeric_limits<float>::quiet_NaN();
    x.back() = std::numeric_limits<float>::infinity();
    const Product product = {Tensor({3, columns}, x), random.weight(tuned.format, {1, columns})};
    for (const auto& y : {tuned.run_matvec(product, 1), tuned.run_matmul(product, 1)}) {
      CHECK_EQ(y[0], 0.0F);
      CHECK(std::isnan(y[1]));
      CHECK(!std::isfinite(y[2]));
    }
  });
}

TEST(matmul_leaves_padding_rows_alone) {
  for_each_tuned_format([](const FormatCalls& tuned) {
    RandomTensors random(6);
    constexpr int64_t kTokens = 12;
    constexpr int64_t kRows = 21;
    const Product product = random_product(random, tuned.format, {kTokens, kRows, 2, 2});
    const std::vector<float> whole = tuned.run_matmul(product, 2);
    for (const int32_t count : {-3, 0, 1, 3, 6, 12, 99}) {
      const int32_t span[] = {40, count};
      std::vector<float> expected = whole;
      std::fill(expected.begin() + std::clamp<int64_t>(count, 0, kTokens) * kRows, expected.end(),
                kUntouched);
      CHECK_CLOSE(tuned.run_matmul(product, 2, span), expected, 0);
    }
  });
}

TEST(gather_decodes_exactly_and_clamps_ids) {
  for_each_tuned_format([](const FormatCalls& tuned) {
    RandomTensors random(7);
    const Tensor table = random.weight(tuned.format, {21, columns_for(tuned.format, 3)});
    const std::vector<int32_t> ids = {0, 20, 7, 8, -5, 21, 13, 13};
    std::vector<float> expected = gather(table, Tensor({8}, ids)).to_floats();
    CHECK_CLOSE(tuned.run_gather(table, ids, 1), expected, 0);

    const int32_t span[] = {0, 5};
    std::fill(expected.begin() + 5 * table.size(1), expected.end(), kUntouched);
    CHECK_CLOSE(tuned.run_gather(table, ids, 3, span), expected, 0);
  });
}

}  // namespace
}  // namespace packlane::testing
