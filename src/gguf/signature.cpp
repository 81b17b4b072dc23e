#include "gguf/signature.h"

#include <algorithm>

#include "base/text.h"

namespace packlane::gguf {
namespace {

/// What people most often have in place of the model, or else nothing.
std::string_view lookalike(std::string_view start) {
  if (start.starts_with("version https://git-lfs")) {
    return "a Git LFS pointer; fetch the real file with `git lfs pull`";
  }
  // A small u64 length, then JSON.
  if (start.size() > 8 && start[7] == '\0' && start[8] == '{') {
    return "safetensors; `packlane convert` makes a GGUF file from a checkpoint's folder";
  }
  if (const size_t first = start.find_first_not_of("\xef\xbb\xbf \t\r\n");
      first != std::string_view::npos && start[first] == '<') {
    return "an HTML page, which a download may have saved in place of the model";
  }
  // The first field of a protocol buffer, which is the version of ONNX's format.
  if (start.size() > 2 && start[0] == '\x08' && start[1] > 0 && start[1] < 20) {
    return "ONNX; `packlane compile` makes a bundle of a file whose name ends in .onnx";
  }
  if (start.starts_with("lmgg") || start.starts_with("fmgg") || start.starts_with("tjgg")) {
    return "a file of the GGML format, which GGUF replaced";
  }
  return {};
}

}  // namespace

void refuse_other_kinds(std::span<const std::byte> file) {
  constexpr std::string_view kMagic = "GGUF";
  if (file.empty()) {
    fail("the file is empty");
  }
  const std::string_view start(reinterpret_cast<const char*>(file.data()),
                               std::min<size_t>(file.size(), 64));
  if (!kMagic.starts_with(start.substr(0, kMagic.size()))) {
    const std::string_view kind = lookalike(start);
    fail("not a GGUF file", kind.empty() ? "" : ": it looks like ", kind);
  }
}

void read_signature(Cursor& cursor) {
  cursor.number<uint32_t>();
  const auto version = cursor.number<uint32_t>();
  // The magic is the same in both byte orders, so only the version tells them apart.
  if (version != 0 && (version & 0xffff) == 0) {
    fail("the file has big-endian byte order, and only little-endian is supported");
  }
  if (version != 2 && version != 3) {
    fail("GGUF version ", version, " is not supported, only 2 and 3");
  }
}

}  // namespace packlane::gguf
