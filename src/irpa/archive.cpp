// Version 0 of IREE's format (runtime/src/iree/schemas/parameter_archive.h): a header, a table of
// entries, their names and metadata, then the data. Numbers are little-endian and structs packed.
#include "packlane/irpa/archive.h"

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

}  // namespace packlane
