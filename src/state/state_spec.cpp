#include "state/state_spec.h"

#include "base/arithmetic.h"
#include "base/text.h"
#include "encoding/turbo_quant_constants.h"
#include "kernels/abi/attention.h"
#include "ops/nn/kv_cache.h"

namespace packlane {
namespace {

StateSpec allocate_cache(const StateRequest& request, const StateOptions& options) {
  const auto spec_of = [&](const std::string& type, int64_t capacity) {
    return kv_cache_spec(type, {options.slots * request.shape[0], capacity, request.shape[1]});
  };
  StateSpec state = {
      {.name = request.name, .capacity = round_up(options.context, kernels::kContextStep)}};
  if (request.window > 0) {
    // Keys and values must have one capacity, so the type of the keys decides for both.
    const bool has_anchors = lowercase(options.key_type) != "f16";
    const int64_t least = least_ring_capacity(has_anchors, request.window, options.rows);
    const int64_t ring =
        round_up(least, has_anchors ? turbo_quant::kAnchorPeriod : kernels::kMaxBlockKeys);
    if (ring < state.capacity) {
      state.kind = StateKind::kRing;
      state.capacity = ring;
      state.rewind = ring - least + options.rows;
    }
  }
  if (request.content == StateRequest::Content::kLatent &&
      lowercase(options.key_type + options.value_type) != "f16f16") {
    fail("this model's cache is compressed already, and can only be f16");
  }
  const bool holds_keys = request.content != StateRequest::Content::kValues;
  state.spec = spec_of(holds_keys ? options.key_type : options.value_type, state.capacity);
  return state;
}

StateSpec allocate_recurrent(const StateRequest& request, const StateOptions& options) {
  Shape shape = request.shape;
  shape[0] *= options.slots;
  return {{.name = request.name, .kind = StateKind::kRecurrent}, {shape}};
}

}  // namespace

std::vector<StateSpec> allocate_states(const std::vector<StateRequest>& requests,
                                       const StateOptions& options) {
  std::vector<StateSpec> states;
  for (const StateRequest& request : requests) {
    const bool is_recurrent = request.content == StateRequest::Content::kRecurrent;
    states.push_back((is_recurrent ? allocate_recurrent : allocate_cache)(request, options));
    states.back().bytes = states.back().spec.stored_bytes();
  }
  return states;
}

}  // namespace packlane
