#include "packlane/encoding/tensor_encoding.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "encoding/turbo_quant_constants.h"

namespace packlane {
namespace {

/// The codes of a TurboQuant vector, or its signs, in whole words.
BlockField code_field(int64_t bits, int64_t vector_size) {
  return {4 * divide_up(bits * vector_size, 32), 4};
}

void check_turbo_quant(std::string_view kind, int64_t bits, int64_t vector_size) {
  if (bits != 2 && bits != 3 && bits != 4 && bits != 8) {
    fail(kind, " takes 2, 3, 4 or 8 bits, not ", bits);
  }
  if (vector_size < 8 || std::cmp_greater(vector_size, turbo_quant::kMaxVectorSize) ||
      vector_size % 8 != 0) {
    fail(kind, " takes vectors of a multiple of 8 values up to ", turbo_quant::kMaxVectorSize,
         ", not ", vector_size);
  }
}

}  // namespace

TensorEncoding::TensorEncoding(std::string kind, int64_t block_elements, int64_t bits,
                               std::vector<BlockField> fields)
    : kind_(std::move(kind)),
      block_elements_(block_elements),
      bits_(bits),
      fields_(std::move(fields)) {
  for (const BlockField& field : fields_) {
    if (field.bytes <= 0 || field.unit <= 0 || field.bytes % field.unit != 0) {
      fail("encoding ", in_quotes(kind_), ": a field of ", field.bytes,
           " bytes cannot move in units of ", field.unit);
    }
    block_bytes_ += field.bytes;
  }
}

TensorEncoding TensorEncoding::dense(int64_t bytes_per_element) {
  return {"Dense", 1, 8 * bytes_per_element, {{bytes_per_element, bytes_per_element}}};
}

TensorEncoding TensorEncoding::blocks(std::string kind, int64_t block_elements, int64_t bits,
                                      std::vector<BlockField> fields) {
  const auto is_word_letter = [](char letter) {
    return letter == '_' || (letter >= '0' && letter <= '9') || (letter >= 'A' && letter <= 'Z') ||
           (letter >= 'a' && letter <= 'z');
  };
  if (kind.empty() || kind == "Dense" || kind == "Opaque" || kind.starts_with("TurboQuant") ||
      !std::ranges::all_of(kind, is_word_letter)) {
    fail(in_quotes(kind), " cannot name an encoding: use a new word of letters, digits and '_'");
  }
  if (block_elements <= 0 || fields.empty()) {
    fail("encoding ", kind, ": a block needs elements and at least one field");
  }
  return {std::move(kind), block_elements, bits, std::move(fields)};
}

TensorEncoding TensorEncoding::ternary_packed() {
  TensorEncoding encoding("TernaryPacked", 4, 2, {{1, 1}});
  encoding.trailer_bytes_ = sizeof(float);
  return encoding;
}

TensorEncoding TensorEncoding::turbo_quant_polar(int64_t bits, int64_t vector_size) {
  check_turbo_quant("TurboQuantPolar", bits, vector_size);
  return {"TurboQuantPolar", vector_size, bits, {{2, 2}, code_field(bits, vector_size)}};
}

TensorEncoding TensorEncoding::turbo_quant_polar_qjl(int64_t bits, int64_t vector_size) {
  check_turbo_quant("TurboQuantPolarQjl", bits, vector_size);
  return {"TurboQuantPolarQjl",
          vector_size,
          bits,
          {{4, 2}, code_field(bits - 1, vector_size), code_field(1, vector_size)}};
}

TensorEncoding TensorEncoding::opaque(std::string name, int64_t byte_count) {
  TensorEncoding encoding("Opaque", 0, 0, {{byte_count, byte_count}});
  encoding.opaque_name_ = std::move(name);
  return encoding;
}

std::string TensorEncoding::name() const {
  if (is_dense()) {
    return text("Dense(", block_bytes_, ")");
  }
  if (is_opaque()) {
    return text("Opaque(", opaque_name_, ",", block_bytes_, ")");
  }
  return kind_.starts_with("TurboQuant") ? text(kind_, "(", bits_, ",", block_elements_, ")")
                                         : kind_;
}

bool TensorEncoding::divides_rows(const Shape& shape) const {
  return !is_opaque() && (shape.empty() ? 1 : shape.back()) % block_elements_ == 0;
}

}  // namespace packlane
