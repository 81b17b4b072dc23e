#include "packlane/tensor/format.h"

#include <algorithm>
#include <cctype>
#include <deque>
#include <mutex>

#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/builtin_formats.h"
#include "tensor/storage.h"
#include "tensor/turbo_quant.h"

namespace packlane {
namespace {

struct FormatRegistry {
  std::mutex mutex;
  /// A deque, so that references stay valid.
  std::deque<Format> formats;
};

FormatRegistry& format_registry() {
  static FormatRegistry registry = [] {
    const std::vector<Format> formats = builtin_formats();
    return FormatRegistry{{}, {formats.begin(), formats.end()}};
  }();
  return registry;
}

bool same_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(
      a, b, [](unsigned char x, unsigned char y) { return std::toupper(x) == std::toupper(y); });
}

}  // namespace

Tensor Blocks::signed_bytes(int64_t offset, int64_t size) const {
  return cast(slice(raw, 1, offset, offset + size), DType::kI32);
}

Tensor Blocks::bytes(int64_t offset, int64_t size) const {
  return signed_bytes(offset, size) & 0xff;
}

Tensor Blocks::integers(int64_t offset, int64_t size, int64_t width) const {
  const Tensor parts = reshape(slice(raw, 1, offset, offset + size * width), {-1, size, width});
  const auto byte = [&parts](int64_t index) {
    return cast(squeeze(slice(parts, 2, index, index + 1), 2), DType::kI32) & 0xff;
  };
  Tensor result = byte(0);
  for (int index = 1; index < width; ++index) {
    result = result | (byte(index) << (8 * index));
  }
  return result;
}

Tensor Blocks::half(int64_t offset) const {
  const Tensor bits = bytes(offset, 1) | (bytes(offset + 1, 1) << 8);
  return cast(bitcast(cast(bits, DType::kI16), DType::kF16), DType::kF32);
}

Tensor split_bits(const Tensor& numbers, int64_t bits, int64_t fields, int64_t run) {
  const int64_t count = numbers.size(0);
  const Tensor shifts = reshape(iota(fields) * static_cast<int>(bits), {fields, 1});
  const Tensor codes = (reshape(numbers, {count, -1, 1, run}) >> shifts) & ((1 << bits) - 1);
  return reshape(codes, {count, -1});
}

Tensor spread(const Tensor& values, int64_t size) {
  const Shape repeated = {values.size(0), values.size(1), size / values.size(1)};
  return reshape(broadcast_to(unsqueeze(values, 2), repeated), {values.size(0), size});
}

Tensor half_bytes(const Tensor& values) {
  const Tensor bits = cast(bitcast(cast(values, DType::kF16), DType::kI16), DType::kI32);
  return concat({bits, bits >> 8}, 1);
}

void register_format(Format format) {
  if (!format.decode || format.encoding.is_dense() || format.encoding.is_opaque()) {
    fail("format ", in_quotes(format.name), " needs an encoding made of blocks, and a decoder");
  }
  FormatRegistry& registry = format_registry();
  const std::scoped_lock lock(registry.mutex);
  for (const Format& known : registry.formats) {
    if (same_ignoring_case(known.name, format.name) ||
        known.encoding.kind() == format.encoding.kind() ||
        (format.ggml_id && known.ggml_id == format.ggml_id)) {
      fail("format ", in_quotes(format.name), " has the name, kind or id of ", known.name);
    }
  }
  registry.formats.push_back(std::move(format));
}

std::vector<const Format*> all_formats() {
  FormatRegistry& registry = format_registry();
  const std::scoped_lock lock(registry.mutex);
  std::vector<const Format*> formats;
  formats.reserve(registry.formats.size());
  for (const Format& format : registry.formats) {
    formats.push_back(&format);
  }
  return formats;
}

const Format& find_format(std::string_view name) {
  std::vector<std::string> names;
  for (const Format* format : all_formats()) {
    if (same_ignoring_case(format->name, name)) {
      return *format;
    }
    names.push_back(format->name);
  }
  fail("unknown encoding ", in_quotes(name), "; the known ones are ", join(names));
}

const Format& find_format(const TensorEncoding& encoding) {
  const Format* format = format_of(TensorSpec{}.with_tensor_encoding(encoding));
  if (format == nullptr) {
    fail("no format is registered for ", encoding.name());
  }
  return *format;
}

TensorEncoding find_encoding(std::string_view name) {
  return find_format(name).encoding;
}

const Format* format_of(const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  if (turbo_quant::is_turbo_quant(encoding)) {
    return &turbo_quant::format_for(encoding);
  }
  for (const Format* format : all_formats()) {
    if (encoding.is_opaque() ? format->decode && format->name == encoding.opaque_name()
                             : format->encoding == encoding && format->dtype == spec.dtype) {
      return format;
    }
  }
  return nullptr;
}

std::string storage_name(const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  if (!encoding.is_dense()) {
    return encoding.name();
  }
  std::string name(name_of(spec.dtype));
  std::ranges::transform(name, name.begin(),
                         [](unsigned char letter) { return std::toupper(letter); });
  return name;
}

}  // namespace packlane
