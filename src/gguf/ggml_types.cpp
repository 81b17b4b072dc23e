#include "gguf/ggml_types.h"

#include <array>
#include <utility>

#include "base/text.h"
#include "tensor/storage.h"

namespace packlane::gguf {
namespace {

constexpr auto kRetiredGgmlTypes = std::to_array<std::pair<uint32_t, std::string_view>>({
    {4, "Q4_2"},
    {5, "Q4_3"},
    {31, "Q4_0_4_4"},
    {32, "Q4_0_4_8"},
    {33, "Q4_0_8_8"},
    {36, "IQ4_NL_4_4"},
    {37, "IQ4_NL_4_8"},
    {38, "IQ4_NL_8_8"},
});
constexpr uint32_t kBitNetId = 36;

Format plain_type(int ggml_id, DType dtype) {
  return {.name = storage_name({{}, dtype}),
          .ggml_id = ggml_id,
          .encoding = TensorEncoding::dense(size_of(dtype)),
          .dtype = dtype};
}

/// The registry's formats, and the plain types that load but cannot be the weight of a product.
std::vector<const Format*> readable_formats() {
  static const std::array kPlainTypes = {
      plain_type(24, DType::kI8),  plain_type(25, DType::kI16), plain_type(26, DType::kI32),
      plain_type(27, DType::kI64), plain_type(28, DType::kF64),
  };
  std::vector<const Format*> formats = all_formats();
  for (const Format& format : kPlainTypes) {
    formats.push_back(&format);
  }
  return formats;
}

}  // namespace

const Format& format_for_ggml_id(uint32_t id) {
  for (const Format* format : readable_formats()) {
    if (format->ggml_id && std::cmp_equal(*format->ggml_id, id)) {
      return *format;
    }
  }
  for (const auto& [retired_id, name] : kRetiredGgmlTypes) {
    if (retired_id == id) {
      fail("type ", name, " (id ", id, ") was retired from ggml",
           id == kBitNetId ? ", and BitNet's own use of that id is not supported"
                           : "; quantize the model again");
    }
  }
  fail("type id ", id, " is unknown; the file is damaged, or newer than this Packlane");
}

}  // namespace packlane::gguf
