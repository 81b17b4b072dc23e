#include "machine_limits.h"

#include <array>
#include <atomic>
#include <cstdint>

#include "base/text.h"

namespace packlane::bench {
namespace {

/// Reads one word of each cache line, in `streams` equal parts at once.
uint64_t touch_lines(const uint64_t* words, size_t count, size_t streams) {
  constexpr size_t kLineWords = 8;
  constexpr size_t kPrefetchWords = 256;
  const size_t part = count / streams;
  uint64_t sum = 0;
  for (size_t word = 0; word < part; word += kLineWords) {
    for (size_t stream = 0; stream < streams; ++stream) {
      __builtin_prefetch(words + stream * part + std::min(word + kPrefetchWords, part));
      sum += words[stream * part + word];
    }
  }
  return sum;
}

/// A loop of independent dot products, enough of them to hide their latency.
struct PeakLoop {
  std::string_view instruction_set;
  /// Pairs of bytes in one round.
  int products;
  void (*run)(int64_t rounds);
};

#ifdef __x86_64__

// In assembly, so that no compiler option changes what is measured. \n is the number of a register.
#define PACKLANE_PEAK_LOOP(instructions)                                                      \
  [](int64_t rounds) {                                                                        \
    __asm__ volatile("vzeroall\n1:\n.irp n,0,1,2,3,4,5,6,7,8,9,10,11\n" instructions          \
                     "\n.endr\ndec %0\njnz 1b\nvzeroupper"                                    \
                     : "+r"(rounds)                                                           \
                     :                                                                        \
                     : "cc", "xmm0", "xmm1", "xmm2", "xmm3", "xmm4", "xmm5", "xmm6", "xmm7",  \
                       "xmm8", "xmm9", "xmm10", "xmm11", "xmm12", "xmm13", "xmm14", "xmm15"); \
  }

constexpr std::array<PeakLoop, 4> kPeakLoops = {{
    {"avx2", 12 * 32,
     PACKLANE_PEAK_LOOP(
         "vpmaddubsw %%ymm14, %%ymm15, %%ymm13\nvpaddw %%ymm13, %%ymm\\n, %%ymm\\n")},
    {"avx512", 12 * 64,
     PACKLANE_PEAK_LOOP(
         "vpmaddubsw %%zmm14, %%zmm15, %%zmm13\nvpaddw %%zmm13, %%zmm\\n, %%zmm\\n")},
    {"avx_vnni", 12 * 32, PACKLANE_PEAK_LOOP("%{vex%} vpdpbusd %%ymm14, %%ymm15, %%ymm\\n")},
    {"avx512_vnni", 12 * 64, PACKLANE_PEAK_LOOP("vpdpbusd %%zmm14, %%zmm15, %%zmm\\n")},
}};

#else

constexpr std::array<PeakLoop, 0> kPeakLoops = {};

#endif

}  // namespace

double read_bandwidth(const Settings& settings) {
  constexpr int kPasses = 24;
  const size_t share = settings.bytes / sizeof(uint64_t) / settings.threads;
  const std::vector<uint64_t> words(share * settings.threads, 1);
  std::atomic<uint64_t> sum = 0;
  double best = std::numeric_limits<double>::infinity();
  for (const size_t streams : {1, 2, 4}) {
    best = std::min(best, time_of(settings.threads, [&](size_t thread) {
                      for (int pass = 0; pass < kPasses; ++pass) {
                        sum += touch_lines(words.data() + thread * share, share, streams);
                      }
                    }));
  }
  return static_cast<double>(kPasses * words.size() * sizeof(uint64_t)) / best / 1e9;
}

double peak_int8_rate(const std::string& instruction_set, const Settings& settings) {
  constexpr int64_t kRounds = 10'000'000;
  for (const PeakLoop& loop : kPeakLoops) {
    if (loop.instruction_set == instruction_set) {
      const double time = best_time(settings.threads, [&loop](size_t) { loop.run(kRounds); });
      return 2.0 * loop.products * kRounds * static_cast<double>(settings.threads) / time / 1e9;
    }
  }
  fail("there is no loop that measures the peak of ", instruction_set);
}

}  // namespace packlane::bench
