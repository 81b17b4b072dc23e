#pragma once

#include <algorithm>
#include <chrono>
#include <functional>
#include <limits>
#include <thread>
#include <vector>

namespace packlane::bench {

struct Settings {
  size_t threads = 1;
  /// Of the memory that is read, which should be far more than the caches hold.
  size_t bytes = size_t{512} << 20;
};

/// In seconds. Every thread calls `work` with its number.
inline double time_of(size_t threads, const std::function<void(size_t)>& work) {
  const auto start = std::chrono::steady_clock::now();
  {
    std::vector<std::jthread> others;
    for (size_t thread = 1; thread < threads; ++thread) {
      others.emplace_back(work, thread);
    }
    work(0);
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

/// The shortest of several runs.
inline double best_time(size_t threads, const std::function<void(size_t)>& work) {
  constexpr int kRuns = 5;
  double best = std::numeric_limits<double>::infinity();
  for (int run = 0; run < kRuns; ++run) {
    best = std::min(best, time_of(threads, work));
  }
  return best;
}

}  // namespace packlane::bench
