#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

namespace packlane {

/// SHA-256, as FIPS 180-4 defines it.
class Sha256 {
 public:
  Sha256();

  Sha256& add(std::span<const std::byte> bytes);
  /// In lowercase hex. Nothing may be added afterwards.
  std::string finish();

 private:
  void compress();

  std::array<uint32_t, 8> state_;
  std::array<std::byte, 64> block_ = {};
  uint64_t size_ = 0;
};

}  // namespace packlane
