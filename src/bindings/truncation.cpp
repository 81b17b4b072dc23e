// Reading a mapped file past its end raises SIGBUS, as happens when another program overwrites the
// file. While a guard lives, such a read gives zeros instead. The Python side then sees that the
// file has changed, and raises an error that names it.
#include <sys/mman.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <cstdint>
#include <mutex>

#include "bindings/bindings.h"
#include "gguf/limits.h"
#include "packlane/gguf/gguf_file.h"

namespace packlane::bindings {
namespace {

/// A signal handler cannot take a lock, so it reads a table of atomics. An end of 0 is a free row.
struct GuardedRange {
  std::atomic<uintptr_t> begin = 0;
  std::atomic<uintptr_t> end = 0;
};

std::array<GuardedRange, 2 * gguf::kMaxParts> guarded_ranges;
std::mutex guarded_ranges_mutex;
struct sigaction earlier_action;
uintptr_t page_bytes = 0;

void on_bus_error(int number, siginfo_t* info, void* /*context*/) {
  const auto address = reinterpret_cast<uintptr_t>(info->si_addr);
  for (const GuardedRange& range : guarded_ranges) {
    if (const uintptr_t end = range.end;
        info->si_code > 0 && address >= range.begin && address < end) {
      const uintptr_t offset = address % page_bytes;
      if (::mmap(static_cast<char*>(info->si_addr) - offset, end - address + offset, PROT_READ,
                 MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0) != MAP_FAILED) {
        return;
      }
    }
  }
  ::sigaction(number, &earlier_action, nullptr);
  ::raise(number);
}

void install_handler() {
  page_bytes = ::sysconf(_SC_PAGESIZE);
  struct sigaction action = {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGBUS, &action, &earlier_action);
}

class TruncationGuard {
 public:
  using Bytes = nb::ndarray<const uint8_t, nb::c_contig, nb::device::cpu>;

  explicit TruncationGuard(const Bytes& mapping) {
    guard(std::as_bytes(std::span(mapping.data(), mapping.size())));
  }

  explicit TruncationGuard(const GgufFile& file) {
    for (const SharedBytes& mapping : file.mappings()) {
      guard(mapping.view);
    }
  }

  TruncationGuard(const TruncationGuard&) = delete;
  TruncationGuard& operator=(const TruncationGuard&) = delete;

  ~TruncationGuard() {
    for (GuardedRange* range : ranges_) {
      range->end = 0;
    }
  }

 private:
  void guard(std::span<const std::byte> bytes) {
    static std::once_flag installed;
    std::call_once(installed, install_handler);
    const std::scoped_lock lock(guarded_ranges_mutex);
    for (GuardedRange& range : guarded_ranges) {
      if (range.end == 0) {
        range.begin = reinterpret_cast<uintptr_t>(bytes.data());
        range.end = range.begin + bytes.size();
        ranges_.push_back(&range);
        return;
      }
    }
  }

  std::vector<GuardedRange*> ranges_;
};

}  // namespace

void bind_truncation_guard(nb::module_& module) {
  nb::class_<TruncationGuard>(module, "TruncationGuard")
      .def(nb::init<const GgufFile&>(), nb::keep_alive<1, 2>())
      .def(nb::init<const TruncationGuard::Bytes&>(), nb::keep_alive<1, 2>());
}

}  // namespace packlane::bindings
