#include "gguf/header.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "gguf/ggml_types.h"
#include "gguf/signature.h"
#include "gguf/values.h"

namespace packlane::gguf {
namespace {

// The memory that a record takes by the time a model is loaded from it.
constexpr int64_t kKeyBytes = 128;
constexpr int64_t kTensorBytes = 1024;
constexpr int64_t kTensorNameCopies = 5;

/// Reads `count` records that each start with a name. `read_rest` reads what follows it.
template <class ReadRest>
void read_named_records(Cursor& cursor, std::string_view kind, int64_t count,
                        const ReadRest& read_rest) {
  for (int64_t index = 0; index < count; ++index) {
    const std::string name =
        within(text(kind, " ", index + 1, " of ", count), [&] { return cursor.name(); });
    within(text(kind, " ", in_quotes(name)), [&] { read_rest(name); });
  }
}

/// A u32 rank, then the dimensions innermost first.
Shape read_shape(Cursor& cursor) {
  const auto rank = cursor.number<uint32_t>();
  if (rank > kMaxRank) {
    fail("its rank is ", rank, ", above the limit of ", kMaxRank);
  }
  Shape shape(rank);
  for (size_t axis = rank; axis-- > 0;) {
    shape[axis] = cursor.count("a dimension", kMaxDimension);
  }
  element_count(shape);
  return shape;
}

GgufTensor read_tensor_entry(Cursor& cursor, const std::string& name) {
  const Shape shape = read_shape(cursor);
  const Format& format = format_for_ggml_id(cursor.number<uint32_t>());
  if (!format.encoding.divides_rows(shape)) {
    fail("its rows of ", shape.empty() ? 1 : shape.back(), " do not divide into ", format.name,
         " blocks of ", format.encoding.block_elements());
  }
  // The limit leaves room to add the start of the data and the tensor's size.
  const int64_t offset = cursor.count("its offset", INT64_MAX / 2);
  cursor.allowance().charge(kTensorBytes + kTensorNameCopies * std::ssize(name));
  const TensorSpec spec = {shape, format.dtype};
  return {name, spec.with_tensor_encoding(format.encoding).with_identity(name), offset};
}

/// The specification allows multiples of 8, and ggml powers of two.
std::optional<int64_t> stated_alignment(const Metadata& metadata) {
  const auto alignment = integer_key(metadata, kAlignmentKey, kMaxAlignment);
  if (alignment && *alignment != 1 && *alignment != 2 && *alignment != 4 &&
      (*alignment == 0 || *alignment % 8 != 0)) {
    fail("key ", in_quotes(kAlignmentKey), ": ", *alignment,
         " is neither a multiple of 8 nor a power of two");
  }
  return alignment;
}

int64_t end_of(const GgufTensor& tensor) {
  return tensor.offset + tensor.spec.stored_bytes();
}

/// Whether the file is exactly as long as padding its header and its data would make it.
bool is_padded_to(const Header& header, int64_t alignment) {
  int64_t data_size = 0;
  for (const GgufTensor& tensor : header.tensors) {
    data_size = std::max(data_size, end_of(tensor));
  }
  return round_up(header.size, alignment) + round_up(data_size, alignment) == header.file_size;
}

/// Only the first part states an alignment. In the others the `gguf` package keeps to it, and
/// llama-gguf-split goes back to the default.
int64_t alignment_of(const Header& header, const Metadata& first_part) {
  if (const auto own = stated_alignment(header.metadata)) {
    return *own;
  }
  const auto inherited = stated_alignment(first_part);
  return inherited && is_padded_to(header, *inherited) ? *inherited : kDefaultAlignment;
}

void check_extents(const Header& header) {
  std::vector<const GgufTensor*> by_offset;
  by_offset.reserve(header.tensors.size());
  for (const GgufTensor& tensor : header.tensors) {
    by_offset.push_back(&tensor);
  }
  std::ranges::stable_sort(by_offset, {}, &GgufTensor::offset);
  const GgufTensor* previous = nullptr;
  for (const GgufTensor* tensor : by_offset) {
    if (previous != nullptr && end_of(*previous) > tensor->offset) {
      fail("tensor ", in_quotes(tensor->name), ": its data overlaps that of ",
           in_quotes(previous->name));
    }
    if (const int64_t end = end_of(*tensor); end > header.file_size) {
      fail("tensor ", in_quotes(tensor->name), ": the file is truncated: it has ", header.file_size,
           " bytes, and the tensor ends at byte ", end);
    }
    previous = tensor;
  }
}

}  // namespace

Header read_header(const MappedFile& file, MemoryAllowance& allowance) {
  refuse_other_kinds(file.bytes());
  Cursor cursor(file, allowance);
  read_signature(cursor);
  const int64_t tensor_count = cursor.count("the number of tensors", kMaxTensors);
  const int64_t key_count = cursor.count("the number of keys", kMaxKeys);

  Header header;
  read_named_records(cursor, "key", key_count, [&](const std::string& key) {
    if (header.metadata.contains(key)) {
      fail("it appears twice");
    }
    allowance.charge(kKeyBytes);
    header.metadata.emplace(key, read_value(cursor));
  });
  read_named_records(cursor, "tensor", tensor_count, [&](const std::string& name) {
    header.tensors.push_back(read_tensor_entry(cursor, name));
  });
  header.size = cursor.position();
  header.file_size = std::ssize(file.bytes());
  file.release_pages();
  return header;
}

void locate_tensors(Header& header, const Metadata& first_part) {
  const int64_t alignment = alignment_of(header, first_part);
  for (GgufTensor& tensor : header.tensors) {
    if (tensor.offset % alignment != 0) {
      fail("tensor ", in_quotes(tensor.name), ": its offset ", tensor.offset,
           " is not a multiple of the alignment, ", alignment);
    }
    tensor.offset += round_up(header.size, alignment);
  }
  check_extents(header);
}

}  // namespace packlane::gguf
