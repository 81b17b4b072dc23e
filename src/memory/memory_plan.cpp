#include "memory/memory_plan.h"

#include <algorithm>
#include <bit>

#include "base/text.h"

namespace packlane {
namespace {

/// Less than this is no use for a chat.
constexpr int64_t kShortestUsefulContext = 128;

}  // namespace

int64_t MemoryPlan::weight_bytes() const {
  int64_t bytes = 0;
  for (const TensorSpec& weight : weights) {
    bytes += weight.stored_bytes();
  }
  return bytes;
}

int64_t MemoryPlan::total_bytes() const {
  return weight_bytes() + cache_bytes(context) + scratch_bytes + runtime_bytes;
}

std::optional<std::string> MemoryPlan::shortfall(int64_t budget) const {
  if (total_bytes() <= budget) {
    return std::nullopt;
  }
  std::string over =
      text("it needs ", size_text(total_bytes()), ", over the budget of ", size_text(budget));
  if (context == 0) {
    return over;
  }
  const int64_t room = budget - scratch_bytes - runtime_bytes;
  const int64_t cache_room = room - weight_bytes();
  int64_t fitting = 0;
  for (int64_t step = std::bit_floor(static_cast<uint64_t>(context)); step > 0; step /= 2) {
    if (fitting + step < context && cache_bytes(fitting + step) <= cache_room) {
      fitting += step;
    }
  }
  const int64_t shortest = std::min(context, kShortestUsefulContext);
  if (fitting >= shortest) {
    return text(over, "; a context of ", fitting, " tokens would fit");
  }

  int64_t elements = 0;
  for (const TensorSpec& weight : weights) {
    elements += element_count(weight.shape);
  }
  const int64_t weight_room = room - cache_bytes(shortest);
  const int64_t tenths_of_bits = 80 * weight_room / elements;
  // The smallest encoding has a little over one bit a weight.
  if (tenths_of_bits > 11) {
    return text(over, "; with a context of ", shortest, " tokens, a file of ",
                size_text(weight_room), " (", static_cast<double>(tenths_of_bits) / 10,
                " bits a weight) would fit");
  }
  return text(over, "; no quantization of this model would fit, and this file needs ",
              size_text(total_bytes() - cache_bytes(context) + cache_bytes(shortest)),
              " with a context of ", shortest, " tokens");
}

}  // namespace packlane
