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

/// The shortest of several runs, in seconds. In each, every thread calls `work` with its number.
inline double best_time(size_t threads, const std::function<void(size_t)>& work) {
  constexpr int kRuns = 5;
  double best = std::numeric_limits<double>::infinity();
  for (int run = 0; run < kRuns; ++run) {
    const auto start = std::chrono::steady_clock::now();
    {
      std::vector<std::jthread> others;
      for (size_t thread = 1; thread < threads; ++thread) {
        others.emplace_back(work, thread);
      }
      work(0);
    }
    const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
    best = std::min(best, time.count());
  }
  return best;
}

}  // namespace packlane::bench
