#include "packlane/memory/allocation_resolver.h"

namespace packlane {

std::string_view name_of(Placement placement) {
  switch (placement) {
    case Placement::kMapped:
      return "mapped";
    case Placement::kHeap:
      return "heap";
    case Placement::kDevice:
      break;
  }
  return "device";
}

Allocation AllocationResolver::resolve(const WeightForm& form) const {
  if (!capabilities_.shares_host_memory) {
    return {Placement::kDevice,
            capabilities_.target_text() + " cannot read host memory, so it gets a copy"};
  }
  if (form.residency == Residency::kWidened) {
    return {Placement::kHeap, "it is decoded when loaded, so the model file has no bytes to map"};
  }
  return {Placement::kMapped, "kernels read it in place, and processes share its pages"};
}

}  // namespace packlane
