#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "packlane/memory/weight_form_resolver.h"

namespace packlane {

enum class Placement : uint8_t { kMapped, kHeap, kDevice };

/// "mapped", "heap", "device"
std::string_view name_of(Placement placement);

struct Allocation {
  Placement placement;
  /// One line.
  std::string reason;
};

/// Decides where a weight of a resolved form lives.
class AllocationResolver {
 public:
  explicit AllocationResolver(KernelCapabilities capabilities)
      : capabilities_(std::move(capabilities)) {}

  [[nodiscard]] Allocation resolve(const WeightForm& form) const;

 private:
  KernelCapabilities capabilities_;
};

}  // namespace packlane
