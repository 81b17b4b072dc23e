// The facts that a TensorSpec carries, and how data gives rise to them.
#include "check.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

TensorSpec bare_spec() {
  return {{9, 256}, DType::kF32};
}

TensorSpec full_spec() {
  TensorSpec spec = bare_spec();
  spec.metadata["mine"] = 7;
  return spec.with_tensor_encoding(find_encoding("Q4_K"))
      .with_block_order(BlockOrder::row_tiles(8))
      .with_identity("blk.3.attn_q.weight");
}

std::vector<std::string> keys_of(const TensorSpec& spec) {
  std::vector<std::string> keys;
  keys.reserve(spec.metadata.size());
  for (const auto& entry : spec.metadata) {
    keys.emplace_back(entry.first);
  }
  return keys;
}

TEST(an_unstated_fact_is_not_a_default) {
  const TensorSpec spec = bare_spec();
  CHECK(!spec.tensor_encoding() && !spec.block_order() && !spec.identity());
  CHECK_EQ(spec.stored_encoding(), TensorEncoding::dense(4));
  CHECK_EQ(spec.stored_order(), BlockOrder::row_major());
  CHECK_EQ(spec.with_tensor_encoding(TensorEncoding::dense(4)).tensor_encoding(),
           TensorEncoding::dense(4));
}

TEST(setting_overwrites_one_entry_of_a_copy) {
  const TensorSpec before = full_spec();
  const TensorSpec after = before.with_tensor_encoding(find_encoding("Q8_0"))
                               .with_block_order(BlockOrder::row_major())
                               .with_identity("other");
  CHECK_EQ(after.tensor_encoding(), find_encoding("Q8_0"));
  CHECK_EQ(after.block_order(), BlockOrder::row_major());
  CHECK_EQ(after.identity(), "other");
  CHECK_EQ(std::any_cast<int>(after.metadata.at("mine")), 7);
  CHECK_EQ(before.tensor_encoding(), find_encoding("Q4_K"));
}

TEST(setting_nothing_clears_only_that_entry) {
  using Keys = std::vector<std::string>;
  CHECK_EQ(keys_of(full_spec().with_tensor_encoding(std::nullopt)),
           Keys{"block_order", "identity", "mine"});
  CHECK_EQ(keys_of(full_spec().with_block_order(std::nullopt)),
           Keys{"identity", "mine", "tensor_encoding"});
  CHECK_EQ(keys_of(full_spec().with_identity(std::nullopt)),
           Keys{"block_order", "mine", "tensor_encoding"});
}

TEST(an_entry_of_the_wrong_type_is_an_error) {
  TensorSpec spec = bare_spec();
  spec.metadata[std::string(kTensorEncodingKey)] = std::string("Q4_K");
  CHECK_THROWS(spec.tensor_encoding(), "wrong type");
}

TEST(a_spec_describes_its_storage) {
  CHECK_EQ(to_string(full_spec()), "f32[9, 256] Q4_K ROW_TILES_8");
  CHECK_EQ(full_spec().stored_bytes(), 16 * 144);
  CHECK(full_spec().is_packed());
  CHECK(bare_spec().with_block_order(BlockOrder::input_block_major()).is_packed());
  CHECK(!bare_spec().with_tensor_encoding(TensorEncoding::dense(4)).is_packed());
}

TEST(data_gives_a_tensor_its_encoding_and_order) {
  CHECK_EQ(infer_tensor_encoding(full({3}, 1, DType::kF16).data()), TensorEncoding::dense(2));
  const Tensor weight = RandomTensors(1).weight(find_format("Q6_K"), {2, 256});
  CHECK_EQ(infer_tensor_encoding(weight.data()), find_encoding("Q6_K"));
  CHECK_EQ(weight.spec().tensor_encoding(), find_encoding("Q6_K"));
  CHECK(!weight.spec().block_order());
  const Tensor tiled(weight.data().reordered(BlockOrder::row_tiles(8)));
  CHECK_EQ(tiled.spec().block_order(), BlockOrder::row_tiles(8));
}

TEST(data_of_the_wrong_size_or_type_is_refused) {
  const SharedBytes bytes = SharedBytes::own(std::vector<uint8_t>(34));
  const TensorEncoding q8_0 = find_encoding("Q8_0");
  CHECK_THROWS(TensorData({2, 32}, q8_0, bytes), "takes 68 bytes, not 34");
  CHECK_THROWS(TensorData({32}, q8_0, bytes, BlockOrder::row_major(), DType::kI32),
               "Q8_0 cannot hold values of type i32");
}

TEST(a_new_spec_may_not_contradict_the_data) {
  const Tensor weight = RandomTensors(2).weight(find_format("Q8_0"), {2, 32});
  CHECK_EQ(weight.named("w").spec().identity(), "w");
  CHECK_THROWS(weight.with_spec(weight.spec().with_tensor_encoding(find_encoding("Q4_0"))),
               "does not describe data of f32[2, 32] Q8_0");
}

TEST(the_data_and_not_the_spec_picks_the_matmul_kernel) {
  RandomTensors random(3);
  for (const Format* format : all_formats()) {
    const Tensor weight = random.weight(*format, {11, 3 * format->encoding.block_elements()});
    const Tensor x = random.floats({2, weight.size(1)});
    const std::vector<float> expected =
        reduce_sum(unsqueeze(x, 1) * cast(weight, DType::kF32), {2}).to_floats();
    for (const BlockOrder order : sample_orders()) {
      const check::Context context(format->name + " " + order.name());
      CHECK_CLOSE(matmul_auto_dispatch(x, weight.data().reordered(order)).to_floats(), expected,
                  1e-4);
      const Tensor declared = weight.with_spec(weight.spec().with_block_order(order));
      CHECK_CLOSE(matmul(x, transpose(declared)).to_floats(), expected, 1e-4);
    }
  }
}

}  // namespace
}  // namespace packlane::testing
