// The registry of encodings that can be computed on.
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "packlane/tensor/tensor.h"

namespace packlane {

/// Some blocks of one tensor, as a decoder sees them. The readers give one row for each block.
struct Blocks {
  /// i8 [count, block bytes]
  Tensor raw;
  TensorEncoding encoding;
  /// i8 [1, trailer bytes], if the encoding has a trailer.
  std::optional<Tensor> trailer = std::nullopt;

  /// i32 [count, size]: bytes as numbers from 0 to 255.
  [[nodiscard]] Tensor bytes(int64_t offset, int64_t size) const;
  /// i32 [count, size]: bytes as numbers from -128 to 127.
  [[nodiscard]] Tensor signed_bytes(int64_t offset, int64_t size) const;
  /// i32 [count, size]: little-endian numbers of `width` bytes each, 4 at most.
  [[nodiscard]] Tensor integers(int64_t offset, int64_t size, int64_t width) const;
  /// f32 [count, 1]: an f16.
  [[nodiscard]] Tensor half(int64_t offset) const;
};

/// Cuts each number of i32 [count, n] into `fields` codes of `bits` bits. Within each stretch of
/// `run` numbers, the lowest fields of all come first, then the next ones. Gives [count, n *
/// fields].
Tensor split_bits(const Tensor& numbers, int64_t bits, int64_t fields, int64_t run);

/// Repeats each element of [count, n] in place, to give [count, size].
Tensor spread(const Tensor& values, int64_t size);

/// For encoders: f32 [count, 1] as the two bytes of an f16, i32 [count, 2].
Tensor half_bytes(const Tensor& values);

/// Blocks whose values are exactly scale * code.
struct ScaledCodes {
  /// i32 [count, block elements], each of which fits a signed byte.
  Tensor codes;
  /// f32 [count, 1], or [1, 1] for all blocks.
  Tensor scales;
};

struct Format {
  /// As files and flags spell it: "Q4_K", "F16".
  std::string name;
  std::optional<int> ggml_id;
  TensorEncoding encoding;
  /// Gives f32 [count, block elements], using only tensor ops. Run eagerly it is the reference
  /// decoder, and traced it is the StableHLO decomposition. Empty for a Dense format.
  std::function<Tensor(const Blocks&)> decode = nullptr;
  /// Optional. It lets a weight with one scale per row be written as a `!quant.uniform` tensor.
  std::function<ScaledCodes(const Blocks&)> scaled_codes = nullptr;
  /// Optional. From f32 [count, block elements] it gives i8 [count, block bytes]. If the
  /// encoding has a trailer, it gives a vector of those bytes and then the trailer's.
  std::function<Tensor(const Tensor&)> encode = nullptr;
  /// Optional. It throws if the stored blocks hold invalid codes, when a Tensor is made of them.
  std::function<void(std::span<const std::byte>)> validate = nullptr;
  DType dtype = DType::kF32;
  /// Optional. It encodes one row of a weight, and may search for the best codes where `encode`
  /// only rounds. `importance` is empty or has a number for each column. The bytes start as zeros.
  std::function<void(std::span<const float> row, std::span<const float> importance,
                     std::span<std::byte> bytes)>
      fit = nullptr;
  /// The format for a weight whose rows are not whole blocks of this one.
  std::string fallback = "F16";

  [[nodiscard]] bool has_encoder() const { return encoding.is_dense() || encode || fit; }
};

/// Adds a format for the rest of the process. It also decodes Opaque tensors of the same name.
void register_format(Format format);

/// The built-in formats, then the registered ones.
std::vector<const Format*> all_formats();

/// By name, in any letter case. Throws for an unknown one, listing the known.
const Format& find_format(std::string_view name);
/// The format of a block encoding, such as `TensorEncoding::turbo_quant_polar(4, 128)`.
const Format& find_format(const TensorEncoding& encoding);
TensorEncoding find_encoding(std::string_view name);

/// A format that has an encoder, or "Q8_ROW": Q8_0 whose blocks all have the scale of their row.
const Format& find_weight_type(std::string_view name);

/// The format itself, or else the first of its fallbacks whose blocks divide rows of this length.
const Format& format_for_rows(const Format& format, int64_t columns);

struct QuantizeOptions {
  /// The axis that the blocks run along: the last, or 0 for a matrix that is stored as [in, out].
  int64_t axis = -1;
  /// For each index of that axis, how much an error costs: the mean square of its activations.
  std::vector<float> importance = {};
  /// 0 uses every core.
  int64_t threads = 0;
};

/// The values of x, stored row-major in a format that has an encoder. In a trace, values that
/// depend on no input and no state are computed at once, and give a weight.
Tensor quantize(const Tensor& x, const Format& format, const QuantizeOptions& options = {});

}  // namespace packlane
