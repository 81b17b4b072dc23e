// Measures each encoding's tuned kernels beside the machine's limits.
#include <charconv>
#include <iomanip>
#include <iostream>

#include "backends/cpu/host.h"
#include "base/text.h"
#include "kernel_rates.h"
#include "machine_limits.h"
#include "packlane/passes/passes.h"

namespace packlane::bench {
namespace {

constexpr std::string_view kUsage = R"(usage: bench_kernels [OPTION...] [TYPE...]
  --set NAME     the instruction set; by default the best that this CPU has
  --threads N    default 1
  --mib N        the size of the matvec's matrix; default 512
  --limits       print only read bandwidth and peak int8 rate, as JSON
)";

struct Options {
  std::string instruction_set = TargetOptimizers::find("host").instruction_set;
  Settings settings;
  bool only_limits = false;
  std::vector<const Format*> formats;
};

size_t count_from(std::string_view word) {
  constexpr size_t kLargest = 1 << 16;
  size_t count = 0;
  const auto [end, error] = std::from_chars(word.data(), word.data() + word.size(), count);
  if (error != std::errc{} || end != word.data() + word.size() || count == 0 || count > kLargest) {
    fail(in_quotes(word), " is not a number from 1 to ", kLargest);
  }
  return count;
}

Options parse(const std::vector<std::string>& words) {
  Options options;
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string& word = words[i];
    const bool has_value = i + 1 < words.size();
    if (word == "--limits") {
      options.only_limits = true;
    } else if (word == "--set" && has_value) {
      options.instruction_set = words[++i];
    } else if (word == "--threads" && has_value) {
      options.settings.threads = count_from(words[++i]);
    } else if (word == "--mib" && has_value) {
      options.settings.bytes = count_from(words[++i]) << 20;
    } else if (word.starts_with('-')) {
      fail("cannot read ", in_quotes(word), "\n", kUsage);
    } else {
      options.formats.push_back(&find_format(word));
    }
  }
  if (options.formats.empty()) {
    options.formats = all_formats();
  }
  return options;
}

void check_runnable(const std::string& instruction_set) {
  std::vector<std::string> runnable;
  for (const std::string& name : TargetOptimizers::names()) {
    const Target target = TargetOptimizers::find(name);
    if (target.tuned_kernels && host_can_run(name)) {
      runnable.push_back(target.instruction_set);
    }
  }
  if (std::ranges::count(runnable, instruction_set) == 0) {
    fail("this CPU has no kernels for ", in_quotes(instruction_set), "; it runs ",
         runnable.empty() ? "none" : join(runnable));
  }
}

void run(const Options& options) {
  check_runnable(options.instruction_set);
  const double bandwidth = read_bandwidth(options.settings);
  const double peak = peak_int8_rate(options.instruction_set, options.settings);
  std::cout << std::fixed << std::setprecision(1);
  if (options.only_limits) {
    std::cout << R"({"instruction_set": ")" << options.instruction_set << R"(", "threads": )"
              << options.settings.threads << R"(, "read_gb_per_second": )" << bandwidth
              << R"(, "peak_int8_gops": )" << peak << "}\n";
    return;
  }
  std::cout << options.instruction_set << ", threads: " << options.settings.threads
            << ", read bandwidth: " << bandwidth << " GB/s, peak int8 rate: " << peak << " GOPS\n\n"
            << "| Type          | Matvec GB/s | Of bandwidth | Matvec GOPS | Matmul GOPS |\n"
            << "| ------------- | ----------: | -----------: | ----------: | ----------: |\n";
  for (const Format* format : options.formats) {
    if (const auto rates = measure_kernels(*format, options.instruction_set, options.settings)) {
      std::cout << "| " << std::left << std::setw(13) << format->name << std::right << " | "
                << std::setprecision(1) << std::setw(11) << rates->matvec_gb_per_second << " | "
                << std::setprecision(0) << std::setw(11)
                << 100 * rates->matvec_gb_per_second / bandwidth << "% | " << std::setw(11)
                << rates->matvec_gops << " | " << std::setw(11) << rates->matmul_gops << " |\n"
                << std::flush;
    }
  }
}

}  // namespace
}  // namespace packlane::bench

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (std::ranges::count(words, "--help") > 0) {
    std::cout << packlane::bench::kUsage;
    return 0;
  }
  try {
    packlane::bench::run(packlane::bench::parse(words));
  } catch (const std::exception& error) {
    std::cerr << "error: " << error.what() << '\n';
    return 1;
  }
  return 0;
}
