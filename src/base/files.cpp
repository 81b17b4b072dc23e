#include "base/files.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <system_error>
#include <utility>
#include <vector>

#include "base/text.h"

namespace packlane {
namespace {

std::string system_cause() {
  return std::generic_category().message(errno);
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

OutputFile::OutputFile(std::string path)
    : path_(std::move(path)),
      draft_path_(text(path_, ".partial-", ::getpid())),
      file_(std::fopen(draft_path_.c_str(), "wb")) {
  if (file_ == nullptr) {
    fail_to_write();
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
  if (std::fclose(std::exchange(file_, nullptr)) != 0 ||
      std::rename(draft_path_.c_str(), path_.c_str()) != 0) {
    fail_to_write();
  }
}

void OutputFile::fail_to_write() const {
  fail("cannot write ", path_, ": ", system_cause());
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
