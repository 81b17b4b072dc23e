// Encodings, block orders and the registry of formats.
#include <numeric>

#include "base/small_floats.h"
#include "check.h"
#include "random_tensors.h"
#include "tensor/storage.h"

namespace packlane::testing {
namespace {

/// A block of one 2-byte scale and two 4-byte words.
TensorEncoding toy_encoding() {
  return TensorEncoding::blocks("Toy", 16, 4, {{2, 2}, {8, 4}});
}

/// Three rows of three blocks, in which each byte is its own row-major offset plus one.
TensorData numbered_blocks() {
  std::vector<uint8_t> bytes(90);
  std::iota(bytes.begin(), bytes.end(), 1);
  return {{3, 48}, toy_encoding(), SharedBytes::own(std::move(bytes))};
}

std::vector<int> bytes_at(const TensorData& data, size_t offset, size_t count) {
  std::vector<int> values;
  for (const std::byte byte : data.bytes().view.subspan(offset, count)) {
    values.push_back(std::to_integer<int>(byte));
  }
  return values;
}

Shape structure_of(const TensorEncoding& encoding) {
  return {encoding.block_elements(), encoding.block_bytes(), encoding.bits()};
}

TEST(encodings_have_structure) {
  CHECK_EQ(structure_of(TensorEncoding::dense(2)), Shape{1, 2, 16});
  CHECK_EQ(structure_of(find_encoding("Q8_0")), Shape{32, 34, 8});
  CHECK_EQ(structure_of(find_encoding("Q4_K")), Shape{256, 144, 4});
  CHECK_EQ(structure_of(find_encoding("Q6_K")), Shape{256, 210, 6});
  CHECK_EQ(structure_of(TensorEncoding::ternary_packed()), Shape{4, 1, 2});
  CHECK_EQ(structure_of(TensorEncoding::turbo_quant_polar(3, 128)), Shape{128, 50, 3});
  CHECK_EQ(structure_of(TensorEncoding::turbo_quant_polar_qjl(4, 80)), Shape{80, 48, 4});
  CHECK_EQ(structure_of(TensorEncoding::turbo_quant_polar_qjl(4, 64)), Shape{64, 36, 4});
  CHECK_EQ(structure_of(TensorEncoding::opaque("mine", 77)), Shape{0, 77, 0});
}

TEST(encodings_are_named_and_compared_with_their_parameters) {
  CHECK_EQ(TensorEncoding::dense(4).name(), "Dense(4)");
  CHECK_EQ(TensorEncoding::turbo_quant_polar(4, 128).name(), "TurboQuantPolar(4,128)");
  CHECK_EQ(TensorEncoding::opaque("mine", 77).name(), "Opaque(mine,77)");
  CHECK(TensorEncoding::dense(4) == find_encoding("F32"));
  CHECK(TensorEncoding::dense(4) != TensorEncoding::dense(2));
  CHECK(TensorEncoding::opaque("a", 8) != TensorEncoding::opaque("b", 8));
}

TEST(impossible_encodings_are_refused) {
  CHECK_THROWS(TensorEncoding::blocks("Dense", 32, 4, {{16, 4}}), "cannot name an encoding");
  CHECK_THROWS(TensorEncoding::blocks("a b", 32, 4, {{16, 4}}), "cannot name an encoding");
  CHECK_THROWS(TensorEncoding::blocks("Mine", 0, 4, {{16, 4}}), "a block needs elements");
  CHECK_THROWS(TensorEncoding::blocks("Mine", 32, 4, {{6, 4}}),
               "6 bytes cannot move in units of 4");
  CHECK_THROWS(TensorEncoding::turbo_quant_polar(5, 128), "bits, not 5");
  CHECK_THROWS(TensorEncoding::turbo_quant_polar_qjl(4, 100), "not 100");
}

TEST(formats_are_found_in_any_letter_case) {
  CHECK_EQ(find_format("q5_k").name, "Q5_K");
  CHECK_EQ(find_format("bf16").dtype, DType::kBF16);
  CHECK_THROWS(find_format("Q9_9"), "the known ones are F32, F16");
}

TEST(a_format_cannot_be_registered_twice_or_without_a_decoder) {
  CHECK_THROWS(register_format(find_format("Q4_0")), "has the name, kind or id of Q4_0");
  CHECK_THROWS(register_format({"Toy", std::nullopt, toy_encoding()}), "a decoder");
}

TEST(block_orders_have_stable_names) {
  const std::vector<BlockOrder> orders = sample_orders();
  const std::vector<std::string> names = {"ROW_MAJOR", "INPUT_BLOCK_MAJOR", "ROW_TILES_8",
                                          "FIELD_PLANES_32"};
  for (size_t i = 0; i < orders.size(); ++i) {
    CHECK_EQ(orders[i].name(), names[i]);
    CHECK_EQ(BlockOrder::parse(names[i]), orders[i]);
  }
  CHECK_EQ(BlockOrder::parse("input-block-major"), BlockOrder::input_block_major());
  CHECK_THROWS(BlockOrder::parse("ROW_TILES_8x"), "unknown block order");
  CHECK_THROWS(BlockOrder::parse("ROW_TILES_1"), "2 to 1024 rows");
}

TEST(stored_sizes_count_padding_and_trailers) {
  const TensorEncoding q4_0 = find_encoding("Q4_0");
  CHECK_EQ(stored_byte_count({9, 64}, q4_0), 9 * 2 * 18);
  CHECK_EQ(stored_byte_count({9, 64}, q4_0, BlockOrder::input_block_major()), 9 * 2 * 18);
  CHECK_EQ(stored_byte_count({9, 64}, q4_0, BlockOrder::row_tiles(8)), 16 * 2 * 18);
  CHECK_EQ(stored_byte_count({3, 3}, TensorEncoding::ternary_packed()), 3 + 4);
  CHECK_EQ(stored_byte_count({5, 5}, TensorEncoding::opaque("mine", 77)), 77);
  CHECK_THROWS(stored_byte_count({4, 48}, q4_0), "do not divide into Q4_0 blocks of 32");
  CHECK_THROWS(
      stored_byte_count({5, 5}, TensorEncoding::opaque("mine", 77), BlockOrder::row_tiles(8)),
      "no rows of blocks");
}

TEST(input_block_major_puts_block_o_b_at_b_times_rows_plus_o) {
  const TensorData rows = numbered_blocks();
  const TensorData moved = rows.reordered(BlockOrder::input_block_major());
  for (size_t o = 0; o < 3; ++o) {
    for (size_t b = 0; b < 3; ++b) {
      CHECK_EQ(bytes_at(moved, (b * 3 + o) * 10, 10), bytes_at(rows, (o * 3 + b) * 10, 10));
    }
  }
}

TEST(row_tiles_interleave_field_by_field_and_pad_with_zeros) {
  const TensorData tiled = numbered_blocks().reordered(BlockOrder::row_tiles(2));
  CHECK_EQ(tiled.bytes().view.size(), 120);
  // Block 1 of rows 0 and 1, then block 0 of row 2 and of the padding.
  CHECK_EQ(bytes_at(tiled, 20, 20), std::vector{11, 12, 41, 42, 13, 14, 15, 16, 43, 44,
                                                45, 46, 17, 18, 19, 20, 47, 48, 49, 50});
  CHECK_EQ(bytes_at(tiled, 60, 20),
           std::vector{61, 62, 0, 0, 63, 64, 65, 66, 0, 0, 0, 0, 67, 68, 69, 70, 0, 0, 0, 0});
}

TEST(every_way_to_move_blocks_agrees) {
  RandomTensors random(1);
  const Tensor ids({5}, std::vector<int32_t>{10, 0, 7, 8, 10});
  for (const Format* format : all_formats()) {
    const Tensor weight = random.weight(*format, {11, 3 * format->encoding.block_elements()});
    const Tensor rows = row_bytes(weight);
    for (const BlockOrder order : sample_orders()) {
      const check::Context context(format->name + " " + order.name());
      const Tensor moved(weight.data().reordered(order));
      CHECK_EQ(row_bytes(moved).to_ints(), rows.to_ints());
      CHECK_EQ(picked_row_bytes(moved, ids).to_ints(), gather(rows, ids).to_ints());
      CHECK_CLOSE(moved.to_floats(), weight.to_floats(), 0);
      if (format->encoding.trailer_bytes() == 0) {
        CHECK_EQ(bytes_of(from_row_bytes(rows, moved.spec()).data()), bytes_of(moved.data()));
      }
      for (const BlockOrder next : sample_orders()) {
        CHECK_EQ(bytes_of(moved.data().reordered(next)), bytes_of(weight.data().reordered(next)));
      }
    }
  }
}

TEST(a_tensor_of_several_pieces_is_reordered_whole) {
  const Shape shape = {1001, 2048};
  const TensorEncoding q8_0 = find_encoding("Q8_0");
  const TensorData rows(shape, q8_0,
                        SharedBytes::own(RandomTensors(2).bytes(stored_byte_count(shape, q8_0))));
  const TensorData tiled = rows.reordered(BlockOrder::row_tiles(8));
  CHECK(bytes_of(row_bytes(Tensor(tiled)).data()) == bytes_of(rows));
  CHECK(bytes_of(tiled.reordered(BlockOrder::row_major())) == bytes_of(rows));
}

TEST(a_q4_0_block_decodes_as_documented) {
  std::vector<uint8_t> block(18, 0x88);
  block[0] = 0x00;  // The scale is 0.5.
  block[1] = 0x38;
  block[3] = 0xf0;
  std::vector<float> expected(32);
  expected[1] = -4;
  expected[17] = 3.5;
  const Tensor weight(TensorData({32}, find_encoding("Q4_0"), SharedBytes::own(block)));
  CHECK_CLOSE(weight.to_floats(), expected, 0);
}

TEST(an_opaque_tensor_decodes_only_if_its_name_is_a_format) {
  const Tensor weight = RandomTensors(3).weight(find_format("Q8_0"), {2, 32});
  const auto opaque = [&weight](const std::string& name, const Shape& shape) {
    return Tensor(TensorData(shape, TensorEncoding::opaque(name, 68), weight.data().bytes()));
  };
  CHECK_CLOSE(opaque("Q8_0", {2, 32}).to_floats(), weight.to_floats(), 0);
  CHECK_THROWS(opaque("Q8_0", {3, 32}).to_floats(), "102 bytes");
  CHECK_THROWS(opaque("mine", {2, 32}).to_floats(), "decodes Opaque(mine,68)");
}

TEST(small_floats_round_to_the_nearest_even) {
  const auto as_half = [](float value) { return static_cast<float>(Half(value)); };
  CHECK_EQ(as_half(2049), 2048.0F);
  CHECK_EQ(as_half(2051), 2052.0F);
  CHECK_EQ(as_half(65519), 65504.0F);
  CHECK(std::isinf(as_half(65520)));
  CHECK_EQ(as_half(-0x1.8p-24F), -0x1p-23F);
  CHECK_EQ(static_cast<float>(BFloat(257)), 256.0F);
  CHECK_EQ(static_cast<float>(BFloat(259)), 260.0F);
}

}  // namespace
}  // namespace packlane::testing
