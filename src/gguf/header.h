// A header is the signature, the counts of tensors and keys, the keys with their values, and the
// tensor table. Tensor data starts at the next multiple of the alignment.
#pragma once

#include <string_view>
#include <vector>

#include "gguf/cursor.h"
#include "packlane/gguf/gguf_file.h"

namespace packlane::gguf {

inline constexpr std::string_view kAlignmentKey = "general.alignment";
inline constexpr int64_t kDefaultAlignment = 32;

struct Header {
  Metadata metadata;
  /// Until `locate_tensors`, offsets count from the start of the data.
  std::vector<GgufTensor> tensors;
  /// Without the padding.
  int64_t size = 0;
  int64_t file_size = 0;
};

Header read_header(const MappedFile& file, MemoryAllowance& allowance);

/// Makes the offsets count from the start of the file, and checks that each tensor has bytes of its
/// own there. `first_part` holds the keys of the model.
void locate_tensors(Header& header, const Metadata& first_part);

}  // namespace packlane::gguf
