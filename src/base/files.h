#pragma once

#include <cstddef>
#include <cstdio>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace packlane {

/// A whole file, mapped read-only.
class MappedFile {
 public:
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  [[nodiscard]] std::span<const std::byte> bytes() const { return bytes_; }
  /// Takes what has been read out of the resident memory of the process. It stays readable.
  void release_pages() const;

 private:
  std::span<const std::byte> bytes_;
};

/// A file that takes its name only when `commit` has written all of it to the disk. It writes
/// through a symbolic link, and refuses to replace a device, a pipe or a GGUF file.
class OutputFile {
 public:
  explicit OutputFile(const std::string& path);
  OutputFile(const OutputFile&) = delete;
  OutputFile& operator=(const OutputFile&) = delete;
  ~OutputFile();

  void write(std::span<const std::byte> bytes);
  void pad_to_multiple(size_t alignment);
  void commit();

 private:
  [[noreturn]] void fail_to_write() const;

  std::string path_;
  std::filesystem::path destination_;
  std::string draft_path_;
  /// A file that is written in whole huge pages can be mapped with them.
  std::vector<char> buffer_ = std::vector<char>(size_t{2} << 20);
  std::FILE* file_ = nullptr;
  size_t size_ = 0;
};

std::string read_file(const std::string& path);
void write_file(const std::string& path, std::string_view contents);
void create_folder(const std::string& path);

}  // namespace packlane
