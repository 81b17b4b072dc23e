#include "packlane/gguf/loader.h"

#include <utility>

#include "base/text.h"
#include "gguf/stretches.h"

namespace packlane {
namespace {

std::vector<float> widened_values(const Tensor& stored) {
  std::vector<float> values;
  values.reserve(element_count(stored.shape()));
  gguf::decode_in_stretches(stored, [&values](int64_t /*first*/, std::span<const float> stretch) {
    values.insert(values.end(), stretch.begin(), stretch.end());
  });
  return values;
}

}  // namespace

Tensor load_weight(const GgufFile& file, std::string_view name) {
  const GgufTensor* tensor = file.find(name);
  if (tensor == nullptr) {
    fail(file.path(), ": tensor ", in_quotes(name), " is missing");
  }
  return Tensor(file.data(*tensor)).with_spec(tensor->spec);
}

Tensor load_weight(const GgufFile& file, std::string_view name, const WeightPolicy& policy) {
  Tensor weight = load_weight(file, name);
  WeightDecision decision =
      within(file.path(), [&] { return resolve_weight(weight.spec(), policy); });
  if (decision.form.residency == Residency::kWidened) {
    weight = Tensor(weight.shape(), widened_values(weight));
  }
  return weight.with_spec(std::move(decision.spec));
}

}  // namespace packlane
