// Reading GGUF files, sound and damaged, and loading their weights.
#include "check.h"
#include "gguf/finite_weights.h"
#include "gguf_builder.h"
#include "packlane/gguf/loader.h"
#include "random_tensors.h"
#include "refusals.h"

namespace packlane::testing {
namespace {

using namespace std::string_literals;

constexpr uint32_t kArray = GgufBuilder::kArrayType;

std::string array_start(uint32_t type, uint64_t length) {
  return gguf_bytes(type) + gguf_bytes(length);
}

GgufBuilder small_file() {
  RandomTensors random(1);
  GgufBuilder builder;
  builder.set("name", "small").set("words", std::vector<std::string>{"a", "bc"}).set("size", 7U);
  builder.tensor("first", random.weight(find_format("Q8_0"), {3, 64}));
  builder.tensor("second", random.floats({5}));
  return builder;
}

GgufFile opened(const GgufBuilder& builder) {
  const check::TempFolder folder;
  return GgufFile(builder.write(folder / "model.gguf"));
}

void check_path_refused(const std::string& path, const std::string& part) {
  check_refusal([&] { const GgufFile file(path); }, path, part);
}

void check_bytes_refused(const std::string& bytes, const std::string& part) {
  const check::TempFolder folder;
  check_path_refused(write_bytes(folder / "model.gguf", bytes), part);
}

std::string text_of(const TensorData& data) {
  const auto view = data.bytes().view;
  return {reinterpret_cast<const char*>(view.data()), view.size()};
}

// The builder could share a misreading of the format with the reader; these bytes cannot.
TEST(a_file_written_out_by_hand_is_read) {
  const std::string bytes =
      "GGUF\3\0\0\0"                       // version
      "\1\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0"   // one tensor, one key
      "\1\0\0\0\0\0\0\0k\3\0\0\0\xfe\xff"  // k: i16
      "\1\0\0\0\0\0\0\0w\2\0\0\0"          // w: rank 2
      "\2\0\0\0\0\0\0\0\1\0\0\0\0\0\0\0"   // 2 columns, 1 row
      "\1\0\0\0\0\0\0\0\0\0\0\0"           // F16, at offset 0
      "\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0"   // padding to byte 96
      "\0\x3c\0\xc1"s;
  const check::TempFolder folder;
  const GgufFile file(write_bytes(folder / "model.gguf", bytes));
  CHECK_EQ(std::get<int64_t>(file.metadata().at("k")), -2);
  CHECK_EQ(file.tensors().at(0).offset, 96);
  CHECK_EQ(load_weight(file, "w").shape(), Shape{1, 2});
  CHECK_CLOSE(load_weight(file, "w").to_floats(), {1, -2.5}, 0);
}

TEST(both_versions_and_any_alignment_give_the_same_tensors) {
  for (const uint32_t version : {2, 3}) {
    for (const uint32_t alignment : {1, 4, 8, 24, 32, 4096}) {
      const check::Context context("version " + std::to_string(version) + ", alignment " +
                                   std::to_string(alignment));
      GgufBuilder builder = small_file().align(alignment);
      builder.version = version;
      const GgufFile file = opened(builder);
      CHECK_EQ(file.tensors().size(), 2);
      for (size_t index = 0; index < 2; ++index) {
        const GgufTensor& tensor = file.tensors()[index];
        CHECK_EQ(tensor.name, builder.tensors[index].name);
        CHECK_EQ(tensor.offset % alignment, 0);
        CHECK(text_of(file.data(tensor)) == builder.tensors[index].data);
      }
    }
  }
}

/// `Held` is the type that metadata keeps a `Stored` in.
template <class Held, class Stored>
void check_value_type(const Stored& value) {
  const check::Context context("value type " + std::to_string(gguf_type<Stored>()));
  GgufBuilder builder;
  builder.set("one", value).set("many", std::vector<Stored>{value, Stored{}, value});
  builder.set("none", std::vector<Stored>{});
  const Metadata expected = {{"one", Held(value)},
                             {"many", std::vector<Held>{Held(value), Held{}, Held(value)}},
                             {"none", std::vector<Held>{}}};
  CHECK(opened(builder).metadata() == expected);
}

TEST(keys_of_every_type_keep_their_values) {
  check_value_type<int64_t, uint8_t>(UINT8_MAX);
  check_value_type<int64_t, int8_t>(INT8_MIN);
  check_value_type<int64_t, uint16_t>(UINT16_MAX);
  check_value_type<int64_t, int16_t>(INT16_MIN);
  check_value_type<int64_t, uint32_t>(UINT32_MAX);
  check_value_type<int64_t, int32_t>(INT32_MIN);
  check_value_type<int64_t, uint64_t>(INT64_MAX);
  check_value_type<int64_t, int64_t>(INT64_MIN);
  check_value_type<double, float>(1e-5F);
  check_value_type<double, double>(0.1);
  check_value_type<bool, bool>(true);
  check_value_type<std::string, std::string>("nul \0 and caf\xc3\xa9"s);

  const GgufFile file = opened(GgufBuilder().set<uint64_t>("hash", UINT64_MAX));
  CHECK(file.metadata().at("hash") == MetadataValue(uint64_t{UINT64_MAX}));
}

TEST(an_array_of_u64_keeps_values_above_int64_max) {
  const std::vector<uint64_t> hashes = {1, UINT64_MAX, uint64_t{1} << 63};
  CHECK(opened(GgufBuilder().set("hashes", hashes)).metadata().at("hashes") ==
        MetadataValue(hashes));
}

TEST(arrays_of_arrays_keep_their_shape_and_types) {
  GgufBuilder builder;
  builder.keys.push_back({"k", kArray,
                          array_start(kArray, 2) + array_start(1, 2) + "\x05\xff" +
                              array_start(8, 1) + gguf_bytes("word")});
  const std::vector<MetadataArray> expected = {{std::vector<int64_t>{5, -1}},
                                               {std::vector<std::string>{"word"}}};
  CHECK(opened(builder).metadata().at("k") == MetadataValue(expected));
}

std::string nested_arrays(int depth) {
  return depth == 1 ? array_start(0, 0) : array_start(kArray, 1) + nested_arrays(depth - 1);
}

TEST(arrays_nest_to_a_depth_of_eight) {
  CHECK_EQ(opened({.keys = {{"k", kArray, nested_arrays(8)}}}).metadata().size(), 1);
  check_bytes_refused(GgufBuilder{.keys = {{"k", kArray, nested_arrays(9)}}}.bytes(),
                      "key 'k': its arrays nest deeper than the limit of 8");
}

TEST(numbers_that_lie_misaligned_are_read) {
  GgufBuilder builder;
  builder.align(1).tensor("odd", cast(iota(3), DType::kF16)).tensor("w", full({2}, 1.5));
  for (const char* padding : {"", "x", "xx"}) {
    const Tensor weight = load_weight(opened(builder.set("padding", padding)), "w");
    CHECK_EQ(reinterpret_cast<uintptr_t>(weight.data().bytes().view.data()) % sizeof(float), 0);
    CHECK_CLOSE(weight.to_floats(), {1.5, 1.5}, 0);
  }
}

TEST(a_string_longer_than_the_window_of_the_reader_is_whole) {
  std::string letters;
  while (letters.size() < 2'500'000) {
    letters += std::to_string(letters.size()) + std::string(1000, 'x');
  }
  CHECK(opened(GgufBuilder().set("k", letters)).metadata().at("k") == MetadataValue(letters));
}

TEST(a_header_is_refused_before_it_takes_too_much_memory) {
  const std::pair<uint32_t, std::string> values[] = {{8, gguf_bytes<uint64_t>(48'000'000)},
                                                     {kArray, array_start(7, 6'000'000)},
                                                     {kArray, array_start(8, 2'000'000)},
                                                     {kArray, array_start(kArray, 2'000'000)}};
  for (const auto& [type, payload] : values) {
    const check::TempFolder folder;
    const std::string path = GgufBuilder{.keys = {{"k", type, payload}}}.write(folder / "m.gguf");
    std::filesystem::resize_file(path, 100'000'000);
    check_path_refused(path, "key 'k': the header needs more than the limit of 48.0 MB");
  }
}

TEST(a_name_in_a_message_is_valid_text_on_one_line) {
  const std::pair<std::string, std::string> cases[] = {
      {"caf\xc3\xa9 \xe6\xa8\xa1 \xf0\x9f\x99\x82", "'caf\xc3\xa9 \xe6\xa8\xa1 \xf0\x9f\x99\x82'"},
      {"\x1b[2J\r\x7f",
       "'?[2J?"
       "?'"},
      {"csi\xc2\x9b line\xe2\x80\xa8.", "'csi? line?.'"},
      {"lone\x80 latin\xe9 cut\xc3.", "'lone? latin? cut?.'"},
      {"overlong\xc0\xaf.", "'overlong??.'"},
      {"surrogate\xed\xa0\x80.", "'surrogate???.'"},
      {"beyond\xf4\x90\x80\x80.", "'beyond????.'"},
      {std::string(199, 'x') + "\xc3\xa9y", "'" + std::string(199, 'x') + "\xc3\xa9...'"},
  };
  for (const auto& [name, shown] : cases) {
    check_bytes_refused(GgufBuilder{.keys = {{name, 13, ""}}}.bytes(), "key " + shown + ": ");
  }
}

/// Zeros of more than one stretch of decoding, with `ending` at the start of the last block.
GgufFile with_last_block(const Format& format, const std::string& ending) {
  const Shape shape = {3, 43, 512};
  std::string data(stored_byte_count(shape, format.encoding), '\0');
  data.replace(data.size() - format.encoding.block_bytes(), ending.size(), ending);
  GgufBuilder builder = small_file();
  builder.tensors.push_back({"experts", shape, static_cast<uint32_t>(*format.ggml_id), data});
  return opened(builder);
}

void check_last_block_reported(const Format& format, const std::string& ending) {
  const GgufFile file = with_last_block(format, ending);
  const int64_t block = format.encoding.block_elements();
  check_refusal([&] { gguf::check_finite_weights(file); }, file.path(),
                "tensor 'experts': "s + (block > 1 ? "a scale of the block that holds " : "") +
                    "element [2, 42, " + std::to_string(512 - block) + "] is NaN");
}

TEST(a_scale_or_value_that_is_not_finite_is_found_in_every_encoding) {
  for (const Format* format : all_formats()) {
    if (format->ggml_id) {
      const check::Context context(format->name);
      gguf::check_finite_weights(with_last_block(*format, ""));
      // Every float type reads all ones as NaN.
      check_last_block_reported(*format, std::string(format->encoding.block_bytes(), '\xff'));
    }
  }
  for (const char* name : {"F16", "Q8_0", "Q4_K"}) {
    check_last_block_reported(find_format(name), "\0\x7c"s);  // Infinity.
  }
  check_last_block_reported(find_format("MXFP4"), "\xff");
  check_last_block_reported(find_format("NVFP4"), "\0\0\0\x7f"s);
}

TEST(a_loaded_weight_of_any_format_has_its_facts_and_multiplies_as_its_values_do) {
  RandomTensors random(2);
  for (const Format* format : all_formats()) {
    if (!format->ggml_id) {
      continue;
    }
    const check::Context context(format->name);
    const Tensor stored = random.weight(*format, {7, 3 * format->encoding.block_elements()});
    const GgufFile file = opened(small_file().tensor("blk.3.attn_q.weight", stored));
    const Tensor weight = load_weight(file, "blk.3.attn_q.weight");
    for (const TensorSpec& spec : {weight.spec(), file.find("blk.3.attn_q.weight")->spec}) {
      CHECK_EQ(spec.shape, stored.shape());
      CHECK_EQ(spec.dtype, format->dtype);
      CHECK_EQ(spec.tensor_encoding(), format->encoding);
      CHECK_EQ(spec.identity(), "blk.3.attn_q.weight");
      CHECK(!spec.block_order());
    }
    const Tensor x = random.floats({2, stored.size(1)});
    const Tensor expected = reduce_sum(unsqueeze(x, 1) * cast(stored, DType::kF32), {2});
    CHECK_CLOSE(matmul_auto_dispatch(x, weight.data()).to_floats(), expected.to_floats(), 1e-4);
  }
}

TEST(shapes_of_every_rank_come_outermost_first) {
  for (const Shape& shape : {Shape{}, Shape{5}, Shape{2, 3, 5}, Shape{2, 3, 1, 5}}) {
    const GgufFile file = opened(GgufBuilder().tensor("w", full(shape, 1)));
    CHECK_EQ(load_weight(file, "w").shape(), shape);
  }
}

TEST(a_weight_is_a_view_of_the_file_that_outlives_the_reader) {
  const check::TempFolder folder;
  const std::string path = small_file().write(folder / "model.gguf");
  const Tensor weight = load_weight(GgufFile(path), "first");
  const int64_t offset = GgufFile(path).find("first")->offset;

  // A copy would not see a later change to the file.
  std::fstream stream(path, std::ios::in | std::ios::out | std::ios::binary);
  stream.seekp(offset) << "changed" << std::flush;
  CHECK_EQ(text_of(weight.data()).substr(0, 7), "changed");
}

TEST(a_tensor_that_the_file_lacks_is_named) {
  const GgufFile file = opened(small_file());
  CHECK(file.find("third") == nullptr);
  check_refusal([&] { load_weight(file, "third"); }, file.path(), "tensor 'third' is missing");
  GgufTensor foreign = file.tensors().back();
  foreign.offset += 1;
  check_refusal([&] { (void)file.data(foreign); }, file.path(), "'second' does not lie in");
}

TEST(a_path_that_is_no_file_is_refused) {
  const check::TempFolder folder;
  check_path_refused(folder / "absent.gguf", "No such file");
  check_path_refused(folder.path(), "not a regular file");
}

TEST(other_kinds_of_file_are_told_apart) {
  const std::pair<std::string, std::string> cases[] = {
      {"", "the file is empty"},
      {"x", "not a GGUF file"},
      {"Some notes on a model", "not a GGUF file"},
      {"version https://git-lfs.github.com/spec/v1\n", "a Git LFS pointer"},
      {"\2\0\0\0\0\0\0\0{}"s, "safetensors"},
      {"\n<!DOCTYPE html>", "an HTML page"},
      {"tjgg\3\0\0\0"s, "the GGML format"},
      {"GGUF\0\0\0\3"s, "big-endian byte order"},
      {"GGUF\0\0\0\0"s, "version 0 is not supported"},
      {"GGUF\1\0\0\0"s, "version 1 is not supported"},
      {"GGUF\4\0\0\0"s, "version 4 is not supported"},
  };
  for (const auto& [bytes, cause] : cases) {
    check_bytes_refused(bytes, cause);
  }
}

TEST(a_file_cut_at_any_length_is_called_truncated) {
  const std::string bytes = small_file().bytes();
  for (size_t length = 1; length < bytes.size(); ++length) {
    check_bytes_refused(bytes.substr(0, length),
                        "the file is truncated: it has " + std::to_string(length) + " bytes");
  }
  check_bytes_refused(bytes.substr(0, bytes.find("bc")), "key 'words': the file is truncated");
  check_bytes_refused(bytes.substr(0, bytes.size() - 1), "tensor 'second': the file is truncated");
}

TEST(a_damaged_key_is_named) {
  const std::pair<GgufBuilder::KeyRecord, std::string> cases[] = {
      {{"size", 0, "x"}, "key 'size': it appears twice"},
      {{"", 0, "x"}, "key 4 of 4: its name is empty"},
      {{std::string(513, 'k'), 0, "x"}, "key 4 of 4: the length of its name is 513"},
      {{"two\nlines", 13, ""}, "key 'two?lines': unknown value type 13"},
      {{"k", kArray, array_start(13, 0)}, "key 'k': unknown value type 13"},
      {{"k", kArray, array_start(4, 1ULL << 62)}, "key 'k': the length of its array is"},
      {{"k", kArray, array_start(8, 1'000'000)}, "key 'k': the file is truncated"},
      {{"k", 8, gguf_bytes<uint64_t>(UINT64_MAX)}, "key 'k': the file is truncated"},
      {{"general.alignment", 4, gguf_bytes(0U)},
       "key 'general.alignment': 0 is neither a multiple"},
      {{"general.alignment", 4, gguf_bytes(12U)},
       "key 'general.alignment': 12 is neither a multiple"},
      {{"general.alignment", 11, gguf_bytes<int64_t>(INT64_MAX - 7)},
       "is not an integer from 0 to 1073741824"},
      {{"general.alignment", 8, gguf_bytes("32")},
       "key 'general.alignment': '32' is not an integer"},
  };
  for (const auto& [key, cause] : cases) {
    GgufBuilder builder = small_file();
    builder.keys.push_back(key);
    check_bytes_refused(builder.bytes(), cause);
  }
}

TEST(a_damaged_tensor_is_named) {
  constexpr int64_t kHuge = int64_t{1} << 32;
  const std::pair<GgufBuilder::TensorRecord, std::string> cases[] = {
      {{"first", {1}}, "tensor 'first': it appears twice"},
      {{"", {1}}, "tensor 3 of 3: its name is empty"},
      {{"w", {1, 1, 1, 1, 1}}, "tensor 'w': its rank is 5"},
      {{"w", {3, 0}}, "tensor 'w': shape [3, 0] has a dimension that is not positive"},
      {{"w", {-1}}, "tensor 'w': a dimension is 18446744073709551615"},
      {{"w", {kHuge, kHuge}}, "tensor 'w': shape [4294967296, 4294967296] has more than"},
      {{"w", {kHuge}}, "tensor 'w': the file is truncated"},
      {{"w", {8, 96}, 12}, "tensor 'w': its rows of 96 do not divide into Q4_K blocks of 256"},
      {{"w", {32}, 4}, "tensor 'w': type Q4_2 (id 4) was retired"},
      {{"w", {32}, 33}, "tensor 'w': type Q4_0_8_8 (id 33) was retired"},
      {{"w", {32}, 36}, "tensor 'w': type IQ4_NL_4_4 (id 36) was retired from ggml, and BitNet"},
      {{"w", {32}, 200}, "tensor 'w': type id 200 is unknown"},
      {{"w", {32}, UINT32_MAX}, "tensor 'w': type id 4294967295 is unknown"},
      {{"w", {1}, 0, "data", 8}, "tensor 'w': its offset 8 is not a multiple of the alignment"},
      {{"w", {1}, 0, "data", 32}, "tensor 'w': its data overlaps that of 'first'"},
      {{"w", {1}, 0, "data", 1ULL << 61}, "tensor 'w': the file is truncated"},
      {{"w", {1}, 0, "data", INT64_MAX - 31}, "tensor 'w': its offset is"},
      {{"w", {1}, 0, "data", UINT64_MAX - 31}, "tensor 'w': its offset is"},
  };
  for (const auto& [tensor, cause] : cases) {
    GgufBuilder builder = small_file();
    builder.tensors.push_back(tensor);
    check_bytes_refused(builder.bytes(), cause);
  }
}

TEST(counts_that_overflow_are_refused) {
  for (const uint64_t count : {uint64_t{1} << 32, uint64_t{1} << 63, uint64_t{UINT64_MAX}}) {
    check_bytes_refused(small_file().bytes().replace(8, 8, gguf_bytes(count)),
                        "the number of tensors is " + std::to_string(count));
    check_bytes_refused(small_file().bytes().replace(16, 8, gguf_bytes(count)),
                        "the number of keys is " + std::to_string(count));
  }
}

TEST(a_header_with_any_one_byte_wrong_loads_or_is_refused_by_path) {
  const std::string sound = small_file().bytes();
  const int64_t header_size = opened(small_file()).tensors()[0].offset;
  for (int64_t position = 0; position < header_size; ++position) {
    for (const char wrong : {'\0', '\x09', '\xff'}) {
      const check::Context context("byte " + std::to_string(position));
      std::string bytes = sound;
      bytes[position] = wrong;
      const check::TempFolder folder;
      const std::string path = write_bytes(folder / "model.gguf", bytes);
      try {
        const GgufFile file(path);
        for (const GgufTensor& tensor : file.tensors()) {
          CHECK_EQ(load_weight(file, tensor.name).to_floats().size(),
                   element_count(tensor.spec.shape));
        }
      } catch (const Error& error) {
        CHECK(std::string_view(error.what()).starts_with(path + ": "));
      }
    }
  }
}

}  // namespace
}  // namespace packlane::testing
