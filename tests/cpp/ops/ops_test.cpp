// Eager ops against values worked out by hand, and what they say about bad operands.
#include <limits>

#include "attention_calls.h"
#include "check.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

Tensor floats(std::vector<float> values) {
  const Shape shape = {std::ssize(values)};
  return {shape, std::move(values)};
}

Tensor ints(std::vector<int32_t> values) {
  const Shape shape = {std::ssize(values)};
  return {shape, std::move(values)};
}

/// 1, 2, 3, ... in the given shape.
Tensor counting(const Shape& shape) {
  return reshape(cast(iota(element_count(shape)) + 1, DType::kF32), shape);
}

#define CHECK_TENSOR(tensor, expected_shape, ...)          \
  do {                                                     \
    const Tensor result = (tensor);                        \
    CHECK_EQ(to_string(result.shape()), (expected_shape)); \
    CHECK_CLOSE(result.to_floats(), {__VA_ARGS__}, 2e-6);  \
  } while (false)

TEST(arithmetic_broadcasts) {
  CHECK_TENSOR(counting({2, 3}) + floats({10, 20, 30}), "[2, 3]", 11, 22, 33, 14, 25, 36);
  CHECK_TENSOR(counting({2, 1}) * counting({3}), "[2, 3]", 1, 2, 3, 2, 4, 6);
  CHECK_TENSOR(1 - counting({2}) / 4, "[2]", 0.75, 0.5);
  CHECK_TENSOR(pow(counting({3}), 2), "[3]", 1, 4, 9);
  CHECK_TENSOR(clamp(floats({-3, 0.5, 3}), -1, 2), "[3]", -1, 0.5, 2);
  CHECK_TENSOR(abs(floats({-3, 2})), "[2]", 3, 2);
  CHECK_THROWS(counting({2, 3}) + counting({2}), "add: shapes [2, 3] and [2] do not broadcast");
  CHECK_THROWS(counting({2}) * iota(2), "multiply: operands f32[2] and i32[2] differ in type");
  CHECK_THROWS(iota(2) * 0.5, "cast the tensor first");
}

TEST(integers_wrap_truncate_and_shift_in_zeros) {
  constexpr int32_t kLargest = std::numeric_limits<int32_t>::max();
  CHECK_EQ((ints({kLargest}) + 1).to_ints(), std::vector{-kLargest - 1});
  CHECK_EQ((ints({7, -7}) / 2).to_ints(), std::vector{3, -3});
  CHECK_EQ((ints({-1, -1}) >> ints({28, 32})).to_ints(), std::vector{15, 0});
  CHECK_EQ((((ints({12}) & 10) | 1) ^ (ints({3}) << 2)).to_ints(), std::vector{5});
  CHECK_THROWS(counting({2}) << 1, "shift_left: expected i32");
}

TEST(comparisons_give_booleans_for_select) {
  const Tensor x = counting({3});
  CHECK_EQ(less(x, 2).dtype(), DType::kBool);
  CHECK_TENSOR(less(x, 2), "[3]", 1, 0, 0);
  CHECK_TENSOR(less_equal(x, 2), "[3]", 1, 1, 0);
  CHECK_TENSOR(greater(x, 2), "[3]", 0, 0, 1);
  CHECK_TENSOR(greater_equal(x, 2), "[3]", 0, 1, 1);
  CHECK_TENSOR(not_equal(x, 2), "[3]", 1, 0, 1);
  CHECK_TENSOR(select(equal(x, 2), -1, x), "[3]", 1, -1, 3);
  CHECK_THROWS(select(x, x, x), "select: expected i1");
}

TEST(a_nan_wins_a_maximum) {
  const Tensor x = floats({1, std::numeric_limits<float>::quiet_NaN(), 3});
  CHECK(std::isnan(maximum(x, 2).to_floats()[1]));
  CHECK(std::isnan(minimum(2, x).to_floats()[1]));
  CHECK(std::isnan(reduce_max(x, {0}).to_floats()[0]));
}

TEST(functions_of_one_number) {
  const Tensor x = floats({0.25});
  CHECK_TENSOR(concat({exp(x), log(x), sqrt(x), rsqrt(x), sin(x), cos(x), tanh(x)}, 0), "[7]",
               1.2840254, -1.3862944, 0.5, 2, 0.247404, 0.9689124, 0.2449187);
  CHECK_TENSOR(erf(floats({-1, 0, 0.5})), "[3]", -0.8427008, 0, 0.5204999);
  CHECK_TENSOR(round(floats({0.5, 1.5, -2.5})), "[3]", 0, 2, -2);
  CHECK_TENSOR(floor(floats({1.5, -1.5})), "[2]", 1, -2);
  CHECK_THROWS(exp(iota(2)), "exponential: expected f32, got i32[2]");
}

TEST(casts_convert_and_bitcasts_do_not) {
  CHECK_TENSOR(cast(floats({1.9, -1.9, 300, -300}), DType::kI8), "[4]", 1, -1, 127, -128);
  CHECK_TENSOR(cast(floats({2049}), DType::kF16), "[1]", 2048);
  CHECK_EQ(bitcast(floats({1}), DType::kI32).to_ints(), std::vector{0x3f800000});
  CHECK_THROWS(bitcast(floats({1}), DType::kF16), "bitcast: f32 and f16 differ in width");
}

TEST(views_of_arrays) {
  const Tensor x = counting({2, 3});
  CHECK_TENSOR(reshape(x, {-1, 2}), "[3, 2]", 1, 2, 3, 4, 5, 6);
  CHECK_TENSOR(transpose(x), "[3, 2]", 1, 4, 2, 5, 3, 6);
  CHECK_TENSOR(transpose(counting({2, 1, 3}), {1, 2, 0}), "[1, 3, 2]", 1, 4, 2, 5, 3, 6);
  CHECK_TENSOR(squeeze(slice(x, -1, 1, 2), 1), "[2]", 2, 5);
  CHECK_TENSOR(concat({x, unsqueeze(floats({8, 9}), -1)}, 1), "[2, 4]", 1, 2, 3, 8, 4, 5, 6, 9);
  CHECK_THROWS(reshape(x, {4, -1}), "reshape: cannot reshape [2, 3]");
  CHECK_THROWS(squeeze(x, 0), "squeeze: axis 0 of [2, 3] has more than one element");
  CHECK_THROWS(transpose(x, {0, 0}), "transpose: [0, 0] is not a permutation");
  CHECK_THROWS(slice(x, 1, 2, 4), "slice: cannot take 2 to 4 from axis 1 of [2, 3]");
  CHECK_THROWS(slice(x, 2, 0, 1), "slice: axis 2 is out of range");
  CHECK_THROWS(concat({x, counting({3})}, 0), "concat: cannot join f32[2, 3] and f32[3]");
}

TEST(values_move_and_offsets_are_clamped) {
  const Tensor x = counting({3, 2});
  const auto at = [](int offset) { return full({}, offset, DType::kI32); };
  CHECK_TENSOR(broadcast_to(counting({2, 1}), {2, 2}), "[2, 2]", 1, 1, 2, 2);
  CHECK_TENSOR(pad(counting({1, 2}), {1, 0}, {0, 1}, 9), "[2, 3]", 9, 9, 9, 1, 2, 9);
  CHECK_TENSOR(gather(x, ints({1, -4, 7})), "[3, 2]", 3, 4, 1, 2, 5, 6);
  CHECK_TENSOR(dynamic_slice(x, 0, at(9), 2), "[2, 2]", 3, 4, 5, 6);
  CHECK_TENSOR(dynamic_update(x, 1, at(1), full({3, 1}, 0)), "[3, 2]", 1, 0, 3, 0, 5, 0);
  CHECK_THROWS(broadcast_to(x, {2}), "broadcast: cannot broadcast [3, 2] to [2]");
  CHECK_THROWS(pad(x, {0, -1}, {0, 0}), "pad: cannot pad [3, 2] by [0, -1]");
  CHECK_THROWS(gather(x, x), "gather: expected i32");
  CHECK_THROWS(dynamic_slice(x, 0, at(0), 4), "dynamic_slice: needs a scalar start and a size");
}

TEST(reductions) {
  const Tensor x = counting({2, 3});
  CHECK_TENSOR(reduce_sum(x, {0}), "[3]", 5, 7, 9);
  CHECK_TENSOR(reduce_mean(x, {-1}, true), "[2, 1]", 2, 5);
  CHECK_TENSOR(reduce_max(x, {1, 0}), "[]", 6);
  CHECK_TENSOR(reduce_min(x, {1}), "[2]", 1, 4);
  CHECK_TENSOR(argmax(floats({1, 7, 7, 2}), 0), "[]", 1);
  CHECK_THROWS(reduce_sum(x, {1, -1}), "reduce: [1, 1] are not distinct axes");
}

TEST(matrix_products) {
  CHECK_TENSOR(matmul(counting({2, 3}), counting({3, 2})), "[2, 2]", 22, 28, 49, 64);
  CHECK_TENSOR(matmul(counting({2, 3}), counting({3})), "[2]", 14, 32);
  CHECK_TENSOR(matmul(counting({1, 2}), counting({2, 2, 1})), "[2, 1, 1]", 5, 11);
  CHECK_TENSOR(linear(counting({3}), counting({2, 3}), floats({1, -1})), "[2]", 15, 31);
  CHECK_THROWS(matmul(counting({2, 3}), counting({2, 3})), "matmul: cannot multiply [2, 3] by");
}

TEST(activations_and_norms) {
  const Tensor x = floats({-1, 2});
  CHECK_TENSOR(relu(x), "[2]", 0, 2);
  CHECK_TENSOR(leaky_relu(x, 0.1), "[2]", -0.1, 2);
  CHECK_TENSOR(silu(x), "[2]", -0.2689414, 1.7615942);
  CHECK_TENSOR(gelu(x), "[2]", -0.1586553, 1.9544997);
  CHECK_TENSOR(gelu_tanh(x), "[2]", -0.158808, 1.9545977);
  CHECK_TENSOR(softmax(x + 1000), "[2]", 0.0474259, 0.9525741);
  CHECK_TENSOR(log_softmax(x), "[2]", -3.0485874, -0.0485874);
  CHECK_TENSOR(rms_norm(x, floats({1, 3}), 1.5), "[2]", -0.5, 3);
  CHECK_TENSOR(layer_norm(x, floats({2, 4}), floats({1, 0}), 1.75), "[2]", -0.5, 3);
  CHECK_THROWS(rms_norm(x, counting({3}), 0), "rms_norm: a weight of shape [3] does not match");
}

TEST(convolution_and_pooling) {
  const Tensor image = counting({1, 1, 3, 3});
  const Tensor kernel = counting({1, 1, 2, 2});
  const Window sparse = {.stride = {2, 2}, .padding = {1, 1}};
  CHECK_TENSOR(conv2d(image, kernel), "[1, 1, 2, 2]", 37, 47, 67, 77);
  CHECK_TENSOR(conv2d(image, kernel, sparse), "[1, 1, 2, 2]", 4, 18, 36, 77);
  CHECK_TENSOR(conv2d(image, kernel, {.dilation = {2, 2}}), "[1, 1, 1, 1]", 64);
  CHECK_TENSOR(conv2d(counting({1, 2, 1, 2}), counting({2, 1, 1, 1}), {}, 2), "[1, 2, 1, 2]", 1, 2,
               6, 8);
  CHECK_TENSOR(max_pool2d(-image, {2, 2}, sparse), "[1, 1, 2, 2]", -1, -2, -4, -5);
  CHECK_TENSOR(average_pool2d(image, {2, 2}, sparse), "[1, 1, 2, 2]", 0.25, 1.25, 2.75, 7);
  CHECK_THROWS(conv2d(image, counting({1, 2, 1, 1})), "convolution: a weight [1, 2, 1, 1]");
  CHECK_THROWS(max_pool2d(image, {4, 1}, {}), "pool: a window of size 4");
}

TEST(rotary_turns_pairs_and_keeps_the_rest) {
  // The first pair makes a quarter turn, and the second none.
  RotaryAngles angles = {unsqueeze(floats({0, 1}), 0), unsqueeze(floats({1, 0}), 0)};
  CHECK_TENSOR(rotary(counting({1, 5}), angles, 5), "[1, 5]", -2, 1, 3, 4, 5);
  angles.pairs_halves = true;
  CHECK_TENSOR(rotary(counting({1, 5}), angles, 5), "[1, 5]", -3, 2, 1, 4, 5);
  CHECK_THROWS(rotary(counting({1, 6}), angles, 3), "rotary: angles [1, 2] do not fit");
}

TEST(attention_is_causal_and_caches_only_valid_rows) {
  KvCache cache = {full({1, 4, 1}, 0, DType::kF16), full({1, 4, 1}, 0, DType::kF16)};
  // Queries of zero weigh all visible positions alike.
  const Tensor zeros = full({3, 1}, 0);
  const Tensor first = attention(zeros, zeros, counting({3, 1}), cache, ints({0, 2}), {});
  CHECK_TENSOR(slice(first, 0, 0, 2), "[2, 1]", 1, 1.5);
  // The padding of this batch reaches past the context.
  const Tensor second = attention(zeros, zeros, 6 * counting({3, 1}), cache, ints({2, 1}), {});
  CHECK_TENSOR(slice(second, 0, 0, 1), "[1, 1]", 3);
  CHECK_TENSOR(cache.values.value(), "[1, 4, 1]", 1, 2, 6, 0);
  CHECK_THROWS(attention(zeros, zeros, zeros, cache, ints({0}), {}),
               "the span of this batch is i32[2]");
}

struct View {
  std::string name;
  std::function<Tensor(const Tensor&)> apply;
  bool stays_packed;
};

/// Views of a matrix of 20 rows and 3 blocks.
std::vector<View> views_for(int64_t block) {
  const auto rows = [](int64_t start, int64_t stop) {
    return [=](const Tensor& w) { return slice(w, 0, start, stop); };
  };
  return {
      {"whole tiles", rows(8, 16), true},
      {"the last tiles", rows(8, 20), true},
      {"rows within tiles", rows(3, 11), true},
      {"whole blocks", [=](const Tensor& w) { return slice(w, 1, block, 3 * block); }, true},
      {"part of a block", [=](const Tensor& w) { return slice(w, 1, 1, block); }, false},
      {"shorter rows", [=](const Tensor& w) { return reshape(w, {-1, block}); }, true},
      {"rows below a block", [](const Tensor& w) { return reshape(w, {-1, 3}); }, false},
      {"a new axis", [](const Tensor& w) { return squeeze(unsqueeze(w, 0), 0); }, true},
      {"swapped leading axes",
       [](const Tensor& w) { return transpose(reshape(w, {4, 5, -1}), {1, 0, 2}); }, true},
      {"a transpose", [](const Tensor& w) { return transpose(w); }, true},
      {"a slice of a transpose", [](const Tensor& w) { return slice(transpose(w), 0, 1, 4); },
       false},
      {"joined tiles", [=](const Tensor& w) { return concat({rows(0, 8)(w), w}, 0); }, true},
      {"joined rows", [](const Tensor& w) { return concat({w, w}, 0); }, true},
      {"joined columns", [](const Tensor& w) { return concat({w, w}, 1); }, true},
      {"joined to an array", [](const Tensor& w) { return concat({w, counting(w.shape())}, 0); },
       false},
      {"a cast", [](const Tensor& w) { return cast(w, DType::kF32); }, false},
      {"a gather", [](const Tensor& w) { return gather(w, ints({19, -1, 8, 30})); }, false},
  };
}

TEST(views_of_packed_tensors_match_views_of_their_values) {
  for (const std::string name : {"Q8_0", "Q4_K"}) {
    const Format& format = find_format(name);
    const int64_t block = format.encoding.block_elements();
    const Tensor weight = RandomTensors(1).weight(format, {20, 3 * block});
    const Tensor values = cast(weight, DType::kF32);
    for (const BlockOrder order : sample_orders()) {
      const Tensor packed(weight.data().reordered(order));
      for (const View& view : views_for(block)) {
        const check::Context context(view.name + " of " + to_string(packed.spec()));
        const Tensor actual = view.apply(packed);
        const Tensor expected = view.apply(values);
        CHECK_EQ(actual.shape(), expected.shape());
        CHECK_CLOSE(actual.to_floats(), expected.to_floats(), 0);
        CHECK_EQ(actual.spec().tensor_encoding() == format.encoding, view.stays_packed);
      }
    }
  }
}

TEST(a_packed_weight_multiplies_from_either_side) {
  RandomTensors random(2);
  const Tensor weight = random.weight(find_format("Q5_0"), {5, 96});
  const Tensor values = cast(weight, DType::kF32);
  for (const Tensor& x : {random.floats({96, 2}), random.floats({96})}) {
    CHECK_CLOSE(matmul(weight, x).to_floats(), matmul(values, x).to_floats(), 1e-5);
  }
  const Tensor x = random.floats({2, 5});
  CHECK_CLOSE(matmul(x, weight).to_floats(), matmul(x, values).to_floats(), 1e-5);
  const Tensor column = transpose(x);
  CHECK_CLOSE(matmul(transpose(weight), column).to_floats(),
              matmul(transpose(values), column).to_floats(), 1e-5);
}

}  // namespace
}  // namespace packlane::testing
