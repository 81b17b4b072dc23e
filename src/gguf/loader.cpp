#include "packlane/gguf/loader.h"

#include <algorithm>
#include <utility>

#include "base/arithmetic.h"
#include "base/text.h"

namespace packlane {
namespace {

/// The reference decoder makes several temporaries as large as its result, so it gets the blocks a
/// stretch at a time.
std::vector<float> widened_values(const Tensor& stored) {
  constexpr int64_t kStretchElements = 1 << 16;
  const TensorEncoding encoding = stored.spec().stored_encoding();
  if (encoding.trailer_bytes() > 0) {
    return stored.to_floats();
  }
  const SharedBytes bytes = stored.data().bytes();
  const int64_t blocks = std::ssize(bytes.view) / encoding.block_bytes();
  const int64_t step = divide_up(kStretchElements, encoding.block_elements());
  std::vector<float> values;
  values.reserve(element_count(stored.shape()));
  for (int64_t first = 0; first < blocks; first += step) {
    const int64_t count = std::min(step, blocks - first);
    const auto view =
        bytes.view.subspan(first * encoding.block_bytes(), count * encoding.block_bytes());
    const TensorData stretch({count, encoding.block_elements()}, encoding, {view, bytes.owner},
                             BlockOrder::row_major(), stored.dtype());
    const std::vector<float> decoded = Tensor(stretch).to_floats();
    values.insert(values.end(), decoded.begin(), decoded.end());
  }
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
