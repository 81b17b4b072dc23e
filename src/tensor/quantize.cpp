#include <algorithm>
#include <atomic>
#include <cmath>
#include <future>
#include <thread>

#include "base/arithmetic.h"
#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/builtin_formats.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

/// Fewer values than this are not worth a thread.
constexpr int64_t kValuesPerThread = 1 << 15;

Tensor encoded_by_ops(const Tensor& x, const Format& format, const TensorSpec& spec) {
  // Only an encoding with a trailer may end in a part of a block.
  const Tensor values = reshape(cast(x, DType::kF32), {-1});
  const int64_t size = format.encoding.block_elements();
  const int64_t missing = round_up(values.size(0), size) - values.size(0);
  const Tensor blocks = reshape(pad(values, {0}, {missing}), {-1, size});
  return from_stored_bytes(format.encode(blocks), spec);
}

Tensor fitted_by_rows(const Tensor& x, const Format& format, const TensorSpec& spec,
                      const QuantizeOptions& options) {
  const Tensor floats = cast(x, DType::kF32);
  const std::span<const float> values = elements<float>(floats);
  if (!std::ranges::all_of(values, [](float value) { return std::isfinite(value); })) {
    fail("the values hold NaN or an infinity");
  }
  const int64_t columns = x.size(-1);
  const int64_t rows = std::ssize(values) / columns;
  std::vector<std::byte> bytes(spec.stored_bytes());
  const int64_t row_size = std::ssize(bytes) / rows;
  std::atomic<int64_t> next_row = 0;
  const auto work = [&] {
    for (int64_t row = next_row++; row < rows; row = next_row++) {
      format.fit(values.subspan(row * columns, columns), options.importance,
                 std::span(bytes).subspan(row * row_size, row_size));
    }
  };
  const int64_t cores = options.threads > 0 ? options.threads : std::thread::hardware_concurrency();
  std::vector<std::future<void>> helpers;
  while (std::ssize(helpers) + 1 < std::min(cores, std::ssize(values) / kValuesPerThread)) {
    helpers.push_back(std::async(std::launch::async, work));
  }
  work();
  for (std::future<void>& helper : helpers) {
    helper.get();
  }
  return Tensor(TensorData(x.shape(), format.encoding, SharedBytes::own(std::move(bytes))));
}

Tensor narrowed(const Tensor& x, const Format& format) {
  const Tensor narrow = cast(x, format.dtype);
  const auto infinities = [](const Tensor& values) {
    return std::ranges::count_if(values.to_floats(), [](float value) { return std::isinf(value); });
  };
  if (!narrow.is_traced() && x.dtype() != format.dtype && infinities(narrow) > 0 &&
      infinities(narrow) > infinities(x)) {
    fail("a value is too large for ", format.name);
  }
  return narrow;
}

Tensor quantized_rows(const Tensor& x, const Format& format, const QuantizeOptions& options) {
  if (format.encoding.is_dense()) {
    return narrowed(x, format);
  }
  const TensorSpec spec = TensorSpec{x.shape()}.with_tensor_encoding(format.encoding);
  check_storage(spec);
  const std::vector<float>& importance = options.importance;
  if (!importance.empty() &&
      (std::ssize(importance) != x.size(-1) || !std::ranges::all_of(importance, [](float one) {
         return std::isfinite(one) && one >= 0;
       }))) {
    fail("the importance must be ", x.size(-1), " finite numbers, none of them negative");
  }
  if (format.fit && !x.is_traced()) {
    return fitted_by_rows(x, format, spec, options);
  }
  if (!format.encode) {
    fail(format.name, " is only for weights, and these values depend on an input or a state");
  }
  return encoded_by_ops(x, format, spec);
}

}  // namespace

const Format& find_weight_type(std::string_view name) {
  static const Format kRowScales = q8_0_with_row_scales();
  std::vector<const Format*> formats = all_formats();
  formats.push_back(&kRowScales);
  std::erase_if(formats, [](const Format* format) { return !format->has_encoder(); });
  std::vector<std::string> names;
  for (const Format* format : formats) {
    if (lowercase(format->name) == lowercase(name)) {
      return *format;
    }
    names.push_back(format->name);
  }
  fail("weights cannot be stored as ", in_quotes(name), "; the types are ", join(names));
}

const Format& format_for_rows(const Format& format, int64_t columns) {
  return format.encoding.divides_rows({columns})
             ? format
             : format_for_rows(find_format(format.fallback), columns);
}

Tensor quantize(const Tensor& x, const Format& format, const QuantizeOptions& options) {
  return within("quantize", [&] {
    if (!format.has_encoder()) {
      fail(format.name, " has no encoder");
    }
    const bool is_along_rows =
        x.rank() == 0 || checked_axis(options.axis, x.rank()) == x.rank() - 1;
    if (!is_along_rows && x.rank() != 2) {
      fail("only a matrix can have blocks along another axis than its last, not ", x.shape());
    }
    const auto quantized = [&](const Tensor& values) {
      return is_along_rows ? quantized_rows(values, format, options)
                           : transpose(quantized_rows(transpose(values), format, options));
    };
    const std::optional<Tensor> constant = constant_value(x);
    if (!constant) {
      return quantized(x);
    }
    const RecorderScope eager(nullptr);
    return quantized(*constant);
  });
}

}  // namespace packlane
