#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <system_error>
#include <utility>
#include <vector>

#include "base/text.h"

namespace packlane {
namespace {

std::string system_cause() {
  return std::generic_category().message(errno);
}

/// The file that `path` names once links are followed. Throws if replacing it would lose something
/// other than an earlier output.
std::filesystem::path replaceable_file(const std::string& path) {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::file_status status = fs::status(path, error);
  if (!fs::status_known(status)) {
    fail("cannot write ", path, ": ", error.message());
  }
  if (fs::exists(status) && !fs::is_regular_file(status)) {
    fail("cannot write ", path, ": it is not a regular file");
  }
  std::array<char, 4> magic = {};
  std::ifstream(path, std::ios::binary).read(magic.data(), magic.size());
  if (std::string_view(magic.data(), magic.size()) == "GGUF") {
    fail("cannot write ", path, ": it is a GGUF file, which would be lost");
  }
  fs::path file = fs::absolute(path, error);
  while (fs::is_symlink(file, error)) {
    file = file.parent_path() / fs::read_symlink(file, error);
  }
  return file;
}

/// Some file systems cannot sync a folder, so a failure is not an error.
void sync_folder(const std::filesystem::path& folder) {
  if (const int descriptor = ::open(folder.c_str(), O_RDONLY | O_CLOEXEC); descriptor >= 0) {
    ::fsync(descriptor);
    ::close(descriptor);
  }
}

}  // namespace

MappedFile::MappedFile(const std::string& path) {
  // Without O_NONBLOCK, opening a pipe would wait for a writer.
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (descriptor < 0) {
    fail(path, ": ", system_cause());
  }
  struct stat status = {};
  std::string problem;
  if (::fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    problem = "not a regular file";
  } else if (status.st_size > 0) {
    const void* address = ::mmap(nullptr, status.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
    if (address == MAP_FAILED) {
      problem = system_cause();
    } else {
      bytes_ = {static_cast<const std::byte*>(address), static_cast<size_t>(status.st_size)};
    }
  }
  ::close(descriptor);
  if (!problem.empty()) {
    fail(path, ": ", problem);
  }
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) {
    ::munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
  }
}

void MappedFile::release_pages() const {
  ::madvise(const_cast<std::byte*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
}

OutputFile::OutputFile(const std::string& path)
    : path_(path), destination_(replaceable_file(path)) {
  static std::atomic<uint64_t> drafts = 0;
  // The mode "x" opens only a new file, so a draft never takes the place of someone else's.
  do {
    draft_path_ = text(destination_.string(), ".partial-", ::getpid(), "-", drafts++);
    file_ = std::fopen(draft_path_.c_str(), "wbxe");
  } while (file_ == nullptr && errno == EEXIST);
  if (file_ == nullptr) {
    fail_to_write();
  }
  if (struct stat replaced = {}; ::stat(destination_.c_str(), &replaced) == 0) {
    ::fchmod(::fileno(file_), replaced.st_mode & ACCESSPERMS);
  }
  std::setvbuf(file_, buffer_.data(), _IOFBF, buffer_.size());
}

OutputFile::~OutputFile() {
  if (file_ != nullptr) {
    std::fclose(file_);
  }
  std::remove(draft_path_.c_str());
}

void OutputFile::write(std::span<const std::byte> bytes) {
  if (!bytes.empty() && std::fwrite(bytes.data(), 1, bytes.size(), file_) != bytes.size()) {
    fail_to_write();
  }
  size_ += bytes.size();
}

void OutputFile::pad_to_multiple(size_t alignment) {
  write(std::vector<std::byte>((alignment - size_ % alignment) % alignment));
}

void OutputFile::commit() {
  // The bytes reach the disk before the name does, so a power cut leaves the old file or the new.
  if (std::fflush(file_) != 0 || ::fsync(::fileno(file_)) != 0 ||
      std::fclose(std::exchange(file_, nullptr)) != 0 ||
      std::rename(draft_path_.c_str(), destination_.c_str()) != 0) {
    fail_to_write();
  }
  sync_folder(destination_.parent_path());
}

void OutputFile::fail_to_write() const {
  fail("cannot write ", path_, ": ", system_cause());
}

std::string read_file(const std::string& path) {
  std::ifstream stream(path, std::ios::binary);
  if (!stream) {
    fail("cannot be read: ", std::strerror(errno));
  }
  return {std::istreambuf_iterator<char>(stream), {}};
}

void write_file(const std::string& path, std::string_view contents) {
  OutputFile file(path);
  file.write(std::as_bytes(std::span(contents)));
  file.commit();
}

void create_folder(const std::string& path) {
  std::error_code error;
  std::filesystem::create_directories(path, error);
  if (error) {
    fail("cannot create ", path, ": ", error.message());
  }
}

}  // namespace packlane
