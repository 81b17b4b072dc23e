#include "tensor/turbo_quant.h"

#include <cmath>
#include <map>
#include <mutex>
#include <numbers>

#include "packlane/tensor/ops.h"
#include "tensor/random_rotation.h"
#include "tensor/storage.h"

namespace packlane::turbo_quant {
namespace {

int code_bits(const TensorEncoding& encoding) {
  return static_cast<int>(encoding.bits()) - (has_residual(encoding) ? 1 : 0);
}

double root_of_size(const Tensor& vectors) {
  return std::sqrt(static_cast<double>(vectors.size(-1)));
}

/// Makes the signs of a rotated unit vector an unbiased estimate of it.
double sign_weight(int64_t size) {
  return std::sqrt(std::numbers::pi / static_cast<double>(2 * size + 1));
}

Tensor inner(const Tensor& a, const Tensor& b) {
  return reduce_sum(a * b, {-1}, true);
}

/// a / b, where b is 0 only if a is.
Tensor ratio(const Tensor& a, const Tensor& b) {
  return a / select(equal(b, 0), 1, b);
}

Tensor levels_of(const Tensor& codes, int bits) {
  std::vector<float> levels(size_t{1} << bits);
  for (size_t code = 0; code < levels.size(); ++code) {
    levels[code] = level(bits, code);
  }
  return gather(Tensor({std::ssize(levels)}, levels), codes);
}

/// A binary search, from the top bit down.
Tensor nearest_codes(const Tensor& values, int bits) {
  std::vector<float> thresholds(size_t{1} << bits);
  for (size_t code = 1; code < thresholds.size(); ++code) {
    thresholds[code] = threshold(bits, code);
  }
  const Tensor table({std::ssize(thresholds)}, thresholds);
  Tensor codes = cast(greater(values, 0), DType::kI32) << (bits - 1);
  for (int bit = bits - 2; bit >= 0; --bit) {
    const Tensor higher = codes | (1 << bit);
    codes = select(greater(values, gather(table, higher)), higher, codes);
  }
  return codes;
}

/// f32 [count, 1]: the stretch after which each vector's levels make the least angle with it.
Tensor best_stretches(const Tensor& units, int bits) {
  const auto count = static_cast<int64_t>(stretch_count(bits));
  const Tensor stretches({count}, std::vector<float>(kStretches, kStretches + count));
  const Tensor targets = unsqueeze(units, 1);
  const Tensor levels = levels_of(nearest_codes(targets * unsqueeze(stretches, 1), bits), bits);
  const Tensor along = inner(levels, targets);
  const Tensor errors = targets - levels * (along / inner(levels, levels));
  return gather(stretches, argmax(-inner(errors, errors), 1));
}

/// i32 [count, n] to the bytes of a field, as i32.
Tensor packed_codes(const Tensor& codes, int bits, const BlockField& field) {
  const Tensor stream = (unsqueeze(codes, 2) >> iota(bits)) & 1;
  const Tensor octets = reshape(stream, {codes.size(0), -1, 8});
  const Tensor bytes = reduce_sum(octets << iota(8), {2});
  return pad(bytes, {0, 0}, {0, field.bytes - bytes.size(1)});
}

Tensor unpacked_codes(const Blocks& blocks, int64_t offset, int bits) {
  const int64_t size = blocks.encoding.block_elements();
  const Tensor bytes = blocks.bytes(offset, size * bits / 8);
  if (8 % bits == 0) {
    return split_bits(bytes, bits, 8 / bits, 1);
  }
  if (bits < 4) {
    return split_bits(blocks.integers(offset, size / 8, bits), bits, 8, 1);
  }
  const Tensor stream = reshape(split_bits(bytes, 1, 8, 1), {-1, size, bits});
  Tensor codes = slice(stream, 2, 0, 1);
  for (int bit = 1; bit < bits; ++bit) {
    codes = codes | (slice(stream, 2, bit, bit + 1) << bit);
  }
  return squeeze(codes, 2);
}

}  // namespace

bool is_turbo_quant(const TensorEncoding& encoding) {
  return encoding.kind() == "TurboQuantPolar" || has_residual(encoding);
}

bool has_residual(const TensorEncoding& encoding) {
  return encoding.kind() == "TurboQuantPolarQjl";
}

Tensor encode_rotated(const Tensor& vectors, const TensorEncoding& encoding, Fit fit) {
  const int bits = code_bits(encoding);
  const bool searches = fit == Fit::kSearch && !has_residual(encoding);
  Tensor norms = sqrt(inner(vectors, vectors));
  // Their coordinates have a variance of 1, as the levels expect.
  const Tensor units = ratio(vectors * root_of_size(vectors), norms);
  const Tensor codes = nearest_codes(searches ? units * best_stretches(units, bits) : units, bits);
  if (searches) {
    norms =
        ratio(norms * static_cast<double>(vectors.size(1)), inner(levels_of(codes, bits), units));
  }
  const Tensor code_bytes = packed_codes(codes, bits, encoding.fields()[1]);
  if (!has_residual(encoding)) {
    return cast(concat({half_bytes(norms), code_bytes}, 1), DType::kI8);
  }
  const Tensor residuals = vectors - levels_of(codes, bits) * (norms / root_of_size(vectors));
  const Tensor signs = cast(greater(rotate(residuals, Rotation::kResidual), 0), DType::kI32);
  const Tensors fields = {half_bytes(norms), half_bytes(sqrt(inner(residuals, residuals))),
                          code_bytes, packed_codes(signs, 1, encoding.fields()[2])};
  return cast(concat(fields, 1), DType::kI8);
}

Tensor decode_rotated(const Blocks& blocks) {
  return join_parts(decode_parts(blocks), blocks.encoding);
}

Tensor decode_parts(const Blocks& blocks) {
  const std::vector<BlockField>& fields = blocks.encoding.fields();
  const int bits = code_bits(blocks.encoding);
  const Tensor levels = levels_of(unpacked_codes(blocks, fields[0].bytes, bits), bits);
  Tensor vectors = levels * (blocks.half(0) / root_of_size(levels));
  if (!has_residual(blocks.encoding)) {
    return vectors;
  }
  const Tensor bit = unpacked_codes(blocks, fields[0].bytes + fields[1].bytes, 1);
  const Tensor signs = cast(bit * 2 - 1, DType::kF32);
  return concat({vectors, signs * (blocks.half(2) * sign_weight(levels.size(1)))}, 1);
}

Tensor join_parts(const Tensor& parts, const TensorEncoding& encoding) {
  if (!has_residual(encoding)) {
    return parts;
  }
  const int64_t size = encoding.block_elements();
  const Tensor residuals = rotate_back(slice(parts, 1, size, 2 * size), Rotation::kResidual);
  return slice(parts, 1, 0, size) + residuals;
}

Tensor query_for_parts(const Tensor& queries, const TensorEncoding& encoding) {
  return has_residual(encoding) ? concat({queries, rotate(queries, Rotation::kResidual)}, 1)
                                : queries;
}

const Format& format_for(const TensorEncoding& encoding) {
  static std::mutex mutex;
  static std::map<std::string, Format> formats;
  const auto decode = [](const Blocks& blocks) { return rotate_back(decode_rotated(blocks)); };
  const auto encode = [encoding](const Tensor& values) {
    return encode_rotated(rotate(values), encoding, Fit::kPaper);
  };
  Format format = {
      .name = encoding.name(), .encoding = encoding, .decode = decode, .encode = encode};
  const std::scoped_lock lock(mutex);
  return formats.try_emplace(encoding.name(), std::move(format)).first->second;
}

}  // namespace packlane::turbo_quant
