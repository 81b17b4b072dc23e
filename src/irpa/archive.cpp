// Version 0 of IREE's format (runtime/src/iree/schemas/parameter_archive.h): a header, a table of
// entries, their names and metadata, then the data. Numbers are little-endian and structs packed.
#include "packlane/irpa/archive.h"

#include <cstring>

#include "base/arithmetic.h"
#include "base/files.h"
#include "base/text.h"
#include "irpa/layout_facts.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

constexpr int64_t kHeaderBytes = 88;
constexpr int64_t kEntryBytes = 76;
constexpr int64_t kEntryAlignment = 16;
constexpr int64_t kDataEntry = 2;
/// With less, IREE would copy a weight instead of using the mapping.
constexpr int64_t kDataAlignment = 64;

void put_number(std::string& out, int64_t value, int bytes = 8) {
  for (int i = 0; i < bytes; ++i) {
    out += static_cast<char>(value >> (8 * i));
  }
}

void put_range(std::string& out, int64_t offset, int64_t length) {
  put_number(out, offset);
  put_number(out, length);
}

/// All that comes before the data.
std::string archive_index(const std::vector<ExternalParameterRef>& parameters) {
  std::string entries;
  std::string strings;
  int64_t data_bytes = 0;
  for (const ExternalParameterRef& parameter : parameters) {
    entries.resize(round_up(std::ssize(entries), kEntryAlignment));
    put_number(entries, kEntryBytes);
    put_number(entries, kDataEntry, 4);
    put_number(entries, 0);  // Flags.
    for (const std::string& value : {parameter.key, to_json(layout_facts(parameter.spec))}) {
      put_range(entries, std::ssize(strings), std::ssize(value));
      strings += value;
    }
    put_number(entries, kDataAlignment);
    data_bytes = round_up(data_bytes, kDataAlignment);
    put_range(entries, data_bytes, parameter.spec.stored_bytes());
    data_bytes += parameter.spec.stored_bytes();
  }
  const int64_t entries_at = round_up(kHeaderBytes, kEntryAlignment);
  const int64_t strings_at = entries_at + std::ssize(entries);
  std::string index = "IRPA";
  put_number(index, 0, 4);  // Major and minor version.
  put_number(index, kHeaderBytes);
  put_number(index, 0);  // No further header.
  put_number(index, 0);  // Flags.
  put_number(index, std::ssize(parameters));
  put_range(index, entries_at, std::ssize(entries));
  put_range(index, strings_at, std::ssize(strings));
  put_range(index, round_up(strings_at + std::ssize(strings), kDataAlignment), data_bytes);
  index.resize(entries_at);
  return index + entries + strings;
}

using Bytes = std::span<const std::byte>;

Bytes part_of(Bytes whole, uint64_t offset, uint64_t length) {
  if (offset > whole.size() || length > whole.size() - offset) {
    fail("the archive is truncated or damaged");
  }
  return whole.subspan(offset, length);
}

uint64_t number_at(Bytes record, uint64_t offset) {
  uint64_t number = 0;
  std::memcpy(&number, part_of(record, offset, sizeof(number)).data(), sizeof(number));
  return number;
}

/// The part of `whole` that the range at this offset of a record names.
Bytes range_at(Bytes record, uint64_t offset, Bytes whole) {
  return part_of(whole, number_at(record, offset), number_at(record, offset + 8));
}

}  // namespace

void write_archive(const std::string& path, const std::vector<ExternalParameterRef>& parameters,
                   const ProgressCallback& progress) {
  int64_t total = 0;
  for (const auto& [key, spec, data] : parameters) {
    if (spec.shape != data.shape() || spec.stored_encoding() != infer_tensor_encoding(data)) {
      fail("parameter ", in_quotes(key), " is declared as ", to_string(spec), " but holds ",
           to_string(spec_of(data)));
    }
    total += spec.stored_bytes();
  }
  OutputFile file(path);
  const std::string index = archive_index(parameters);
  file.write(std::as_bytes(std::span(index)));
  int64_t done = 0;
  for (const ExternalParameterRef& parameter : parameters) {
    file.pad_to_multiple(kDataAlignment);
    reorder(stored_blocks(parameter.data), parameter.spec.stored_order(),
            [&file](std::span<const std::byte> piece) { file.write(piece); });
    done += parameter.spec.stored_bytes();
    if (progress) {
      progress(done, total);
    }
  }
  file.pad_to_multiple(kDataAlignment);
  file.commit();
}

std::map<std::string, SharedBytes> read_archive(const std::string& path) {
  const auto file = std::make_shared<const MappedFile>(path);
  return within(path, [&file] {
    const Bytes all = file->bytes();
    std::map<std::string, SharedBytes> weights;
    for (uint64_t i = 0; i < number_at(all, 32); ++i) {
      const Bytes entry =
          part_of(range_at(all, 40, all), i * round_up(kEntryBytes, kEntryAlignment), kEntryBytes);
      const Bytes name = range_at(entry, 20, range_at(all, 56, all));
      weights[{reinterpret_cast<const char*>(name.data()), name.size()}] = {
          range_at(entry, 60, range_at(all, 72, all)), file};
    }
    return weights;
  });
}

}  // namespace packlane
