#include "base/sha256.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace packlane {
namespace {

/// The first 32 bits of the fractions of a root of the first primes.
template <size_t kCount, class Root>
std::array<uint32_t, kCount> prime_root_fractions(const Root& root) {
  std::array<uint32_t, kCount> words = {};
  size_t found = 0;
  for (int number = 2; found < kCount; ++number) {
    int divisor = 2;
    while (number % divisor != 0) {
      ++divisor;
    }
    if (divisor == number) {
      words[found++] = static_cast<uint32_t>(std::ldexp(std::fmod(root(number), 1.0), 32));
    }
  }
  return words;
}

}  // namespace

Sha256::Sha256() : state_(prime_root_fractions<8>([](double x) { return std::sqrt(x); })) {}

Sha256& Sha256::add(std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const size_t filled = size_ % block_.size();
    const size_t taken = std::min(bytes.size(), block_.size() - filled);
    std::copy_n(bytes.begin(), taken, block_.begin() + filled);
    bytes = bytes.subspan(taken);
    size_ += taken;
    if (filled + taken == block_.size()) {
      compress();
    }
  }
  return *this;
}

std::string Sha256::finish() {
  const uint64_t bits = 8 * size_;
  add(std::array{std::byte{0x80}});
  while (size_ % block_.size() != block_.size() - sizeof(bits)) {
    add(std::array{std::byte{0}});
  }
  for (int shift = 56; shift >= 0; shift -= 8) {
    add(std::array{static_cast<std::byte>(bits >> shift)});
  }
  std::string digits;
  for (const uint32_t word : state_) {
    for (int shift = 28; shift >= 0; shift -= 4) {
      digits += "0123456789abcdef"[word >> shift & 15];
    }
  }
  return digits;
}

void Sha256::compress() {
  using std::rotr;
  static const auto kRoundWords = prime_root_fractions<64>([](double x) { return std::cbrt(x); });
  std::array<uint32_t, 64> schedule = {};
  for (size_t i = 0; i < block_.size(); ++i) {
    schedule[i / 4] = schedule[i / 4] << 8 | std::to_integer<uint32_t>(block_[i]);
  }
  for (size_t i = 16; i < schedule.size(); ++i) {
    const uint32_t x = schedule[i - 15];
    const uint32_t y = schedule[i - 2];
    schedule[i] = schedule[i - 16] + (rotr(x, 7) ^ rotr(x, 18) ^ x >> 3) + schedule[i - 7] +
                  (rotr(y, 17) ^ rotr(y, 19) ^ y >> 10);
  }
  std::array<uint32_t, 8> words = state_;
  for (size_t i = 0; i < schedule.size(); ++i) {
    const auto [a, b, c, d, e, f, g, h] = words;
    const uint32_t first = h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) +
                           kRoundWords[i] + schedule[i];
    const uint32_t second =
        (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    words = {first + second, a, b, c, d + first, e, f, g};
  }
  for (size_t i = 0; i < state_.size(); ++i) {
    state_[i] += words[i];
  }
}

}  // namespace packlane
