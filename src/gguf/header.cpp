#include "gguf/header.h"

#include <algorithm>
#include <set>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"
#include "gguf/ggml_types.h"
#include "gguf/limits.h"
#include "gguf/signature.h"
#include "gguf/values.h"

namespace packlane::gguf {
namespace {

constexpr int64_t kDefaultAlignment = 32;

/// Reads `count` records that each start with a unique name. `read_rest` reads what follows it.
template <class ReadRest>
void read_named_records(Cursor& cursor, std::string_view kind, int64_t count,
                        const ReadRest& read_rest) {
  std::set<std::string_view> names;
  for (int64_t index = 0; index < count; ++index) {
    const std::string_view name =
        within(text(kind, " ", index + 1, " of ", count), [&] { return cursor.name(); });
    within(text(kind, " ", in_quotes(name)), [&] {
      if (!names.insert(name).second) {
        fail("it appears twice");
      }
      read_rest(name);
    });
  }
}

void read_keys(Cursor& cursor, int64_t count, Header& header) {
  int64_t elements = 0;
  read_named_records(cursor, "key", count, [&](std::string_view key) {
    header.values.emplace(key, cursor);
    elements += skip_value(cursor);
    if (elements > kMaxArrayElements) {
      fail("all arrays together pass the limit of ", kMaxArrayElements, " elements");
    }
  });
}

int64_t integer_or(const Header& header, std::string_view key, int64_t fallback) {
  const auto entry = header.values.find(key);
  if (entry == header.values.end()) {
    return fallback;
  }
  return within("key " + in_quotes(key), [&] { return read_integer(entry->second); });
}

int64_t alignment_of(const Header& header) {
  const int64_t alignment = integer_or(header, "general.alignment", kDefaultAlignment);
  if (alignment < 8 || alignment > kMaxAlignment || alignment % 8 != 0) {
    fail("key 'general.alignment': ", alignment, " is not a multiple of 8 from 8 to ",
         kMaxAlignment);
  }
  return alignment;
}

void refuse_split_file(const Header& header) {
  // A file that was merged from parts keeps the key, with a count of 0.
  if (const int64_t parts = integer_or(header, "split.count", 1); parts > 1) {
    fail(
        "key 'split.count': the file is one of ", parts,
        " parts, and split files are not supported yet; join them with `llama-gguf-split --merge`");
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

/// The offset is still that of the table, which counts from the start of the data.
TensorEntry read_tensor_entry(Cursor& cursor, std::string_view name, int64_t alignment) {
  TensorEntry entry = {name, read_shape(cursor)};
  entry.format = &format_for_ggml_id(cursor.number<uint32_t>());
  const TensorEncoding& encoding = entry.format->encoding;
  if (const int64_t row = entry.shape.empty() ? 1 : entry.shape.back();
      row % encoding.block_elements() != 0) {
    fail("its rows of ", row, " do not divide into ", entry.format->name, " blocks of ",
         encoding.block_elements());
  }
  entry.bytes = stored_byte_count(entry.shape, encoding);
  // The limit leaves room to add the start of the data and the tensor's size.
  entry.offset = cursor.count("its offset", INT64_MAX / 2);
  if (entry.offset % alignment != 0) {
    fail("its offset ", entry.offset, " is not a multiple of the alignment, ", alignment);
  }
  return entry;
}

void check_extents(const std::vector<TensorEntry>& tensors, int64_t file_size) {
  std::vector<const TensorEntry*> by_offset;
  by_offset.reserve(tensors.size());
  for (const TensorEntry& tensor : tensors) {
    by_offset.push_back(&tensor);
  }
  std::ranges::stable_sort(by_offset, {}, &TensorEntry::offset);
  const TensorEntry* previous = nullptr;
  for (const TensorEntry* tensor : by_offset) {
    if (previous != nullptr && previous->offset + previous->bytes > tensor->offset) {
      fail("tensor ", in_quotes(tensor->name), ": its data overlaps that of ",
           in_quotes(previous->name));
    }
    if (const int64_t end = tensor->offset + tensor->bytes; end > file_size) {
      fail("tensor ", in_quotes(tensor->name), ": the file is truncated: it has ", file_size,
           " bytes, and the tensor ends at byte ", end);
    }
    previous = tensor;
  }
}

}  // namespace

Header read_header(std::span<const std::byte> file) {
  Cursor cursor = read_signature(file);
  const int64_t tensor_count = cursor.count("the number of tensors", kMaxTensors);
  const int64_t key_count = cursor.count("the number of keys", kMaxKeys);

  Header header;
  read_keys(cursor, key_count, header);
  refuse_split_file(header);
  const int64_t alignment = alignment_of(header);
  read_named_records(cursor, "tensor", tensor_count, [&](std::string_view name) {
    header.tensors.push_back(read_tensor_entry(cursor, name, alignment));
  });

  const int64_t data_start = round_up(cursor.position(), alignment);
  for (TensorEntry& tensor : header.tensors) {
    tensor.offset += data_start;
  }
  check_extents(header.tensors, std::ssize(file));
  return header;
}

}  // namespace packlane::gguf
