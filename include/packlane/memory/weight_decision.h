#pragma once

#include "packlane/memory/allocation_resolver.h"
#include "packlane/memory/weight_form_resolver.h"

namespace packlane {

struct WeightDecision {
  /// The spec in its resolved form. Under kDecisionPrefix it carries the strings "form" (the
  /// reason), "residency", "placement", "placement_reason" and, if widened, "widened_from".
  TensorSpec spec;
  WeightForm form;
  Allocation allocation;
};

/// Applies both resolvers. It needs no data, so a plan can be made from a header alone.
WeightDecision resolve_weight(const TensorSpec& stored, const WeightPolicy& policy);

}  // namespace packlane
