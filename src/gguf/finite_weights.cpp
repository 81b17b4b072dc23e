#include "gguf/finite_weights.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/text.h"
#include "gguf/stretches.h"
#include "packlane/gguf/loader.h"

namespace packlane::gguf {
namespace {

/// One-byte scales at the start of a block, whose NaN is decoded as a number, as ggml does it.
/// Every other scale that is not finite makes its values so.
struct ByteScales {
  std::string_view kind;
  int64_t count;
  uint8_t nan_bits;
};

constexpr std::array kByteScales = {ByteScales{"MXFP4", 1, 0xff}, ByteScales{"NVFP4", 4, 0x7f}};

[[noreturn]] void refuse_element(const Tensor& weight, int64_t index, std::string_view state) {
  Shape place;
  for (const int64_t stride : strides_of(weight.shape())) {
    place.push_back(index / stride);
    index %= stride;
  }
  const bool has_scales = weight.spec().stored_encoding().block_elements() > 1;
  fail(has_scales ? "a scale of the block that holds element " : "element ", place, " is ", state);
}

void check_byte_scales(const Tensor& weight) {
  const TensorEncoding encoding = weight.spec().stored_encoding();
  const auto* scales = std::ranges::find(kByteScales, encoding.kind(), &ByteScales::kind);
  if (scales == kByteScales.end()) {
    return;
  }
  const auto is_nan = [bits = std::byte{scales->nan_bits}](std::byte scale) {
    return (scale & bits) == bits;
  };
  const SharedBytes bytes = weight.data().bytes();
  for (int64_t block = 0; block < std::ssize(bytes.view) / encoding.block_bytes(); ++block) {
    if (std::ranges::any_of(bytes.view.subspan(block * encoding.block_bytes(), scales->count),
                            is_nan)) {
      refuse_element(weight, block * encoding.block_elements(), "NaN");
    }
  }
}

void check_values(const Tensor& weight) {
  // An infinite scale times a code of 0 is NaN, so a value cannot tell which the scale is.
  decode_in_stretches(weight, [&weight](int64_t first, std::span<const float> values) {
    const auto wrong = std::ranges::find_if(values, [](float x) { return !std::isfinite(x); });
    if (wrong != values.end()) {
      refuse_element(weight, first + (wrong - values.begin()), "NaN or infinite");
    }
  });
}

}  // namespace

void check_finite_weights(const GgufFile& file) {
  for (const GgufTensor& tensor : file.tensors()) {
    const Tensor weight = load_weight(file, tensor.name);
    within(text(file.path(), ": tensor ", in_quotes(tensor.name)), [&] {
      check_byte_scales(weight);
      check_values(weight);
    });
  }
}

}  // namespace packlane::gguf
