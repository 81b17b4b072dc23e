#include "packlane/memory/weight_decision.h"

#include <utility>

#include "base/text.h"
#include "tensor/storage.h"

namespace packlane {

WeightDecision resolve_weight(const TensorSpec& stored, const WeightPolicy& policy) {
  WeightForm form = WeightFormResolver(policy).resolve(stored);
  Allocation allocation = AllocationResolver(policy.capabilities).resolve(form);

  TensorSpec spec = stored.with_tensor_encoding(form.encoding).with_block_order(form.order);
  const auto record = [&spec](std::string_view key, std::string_view value) {
    spec.metadata[text(kDecisionPrefix, key)] = std::string(value);
  };
  record("form", form.reason);
  record("residency", name_of(form.residency));
  record("placement", name_of(allocation.placement));
  record("placement_reason", allocation.reason);
  if (form.residency == Residency::kWidened) {
    spec.dtype = DType::kF32;
    record("widened_from", storage_name(stored));
  }
  return {std::move(spec), std::move(form), std::move(allocation)};
}

}  // namespace packlane
