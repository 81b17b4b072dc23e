#include "models/weights.h"

#include <algorithm>

#include "base/text.h"
#include "models/limits.h"
#include "packlane/tensor/ops.h"

namespace packlane::models {

namespace {

void require_shape(const std::string& name, const Tensor& weight, const Shape& shape, bool fits) {
  if (!fits) {
    fail("tensor ", in_quotes(name), " has shape ", weight.shape(),
         ", but the model's keys call for ", shape);
  }
}

Shape without_ones(Shape shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

Tensor ShapedWeight::floats() const {
  const Tensor values = cast(stored, DType::kF32);
  return values.shape() == shape ? values : reshape(values, shape);
}

Tensor ShapedWeight::packed() const {
  return stored.shape() == shape ? stored : reshape(stored, shape);
}

Tensor Weights::take(const std::string& name, const Shape& shape) {
  Tensor weight = take_any_shape(name);
  require_shape(name, weight, shape, weight.shape() == shape);
  return weight;
}

ShapedWeight Weights::take_shaped(const std::string& name, const Shape& shape) {
  const Tensor weight = take_any_shape(name);
  require_shape(name, weight, shape, without_ones(weight.shape()) == without_ones(shape));
  return {weight, shape};
}

std::optional<ShapedWeight> Weights::take_shaped_if_present(const std::string& name,
                                                            const Shape& shape) {
  return has(name) ? std::optional(take_shaped(name, shape)) : std::nullopt;
}

int64_t Weights::rows_of(const std::string& name) {
  const Tensor weight = take_any_shape(name);
  return weight.rank() > 1 ? weight.size(0) : 1;
}

std::optional<Tensor> Weights::take_if_present(const std::string& name, const Shape& shape) {
  if (!has(name)) {
    return std::nullopt;
  }
  return take(name, shape);
}

Tensor Weights::take_token_table(const std::string& name, int64_t width, int64_t image_tokens) {
  Tensor table = take_any_shape(name);
  if (table.rank() != 2 || table.size(1) != width || table.size(0) > kMaxVocabulary) {
    fail("tensor ", in_quotes(name), " has shape ", table.shape(),
         ", but the model's keys call for at most ", kMaxVocabulary, " rows of ", width);
  }
  if (const auto entry = source_.metadata->find("tokenizer.ggml.tokens");
      entry != source_.metadata->end()) {
    const auto* tokens = std::get_if<std::vector<std::string>>(&entry->second);
    const int64_t without_rows = tokens != nullptr ? std::ssize(*tokens) - table.size(0) : 0;
    if (without_rows < 0 || without_rows > image_tokens) {
      fail("tensor ", in_quotes(name), " has ", table.size(0), " rows, but key ",
           in_quotes(entry->first), " lists ", tokens->size(), " tokens");
    }
  }
  return table;
}

size_t Weights::skip(std::string_view start) {
  const auto first = untaken_.lower_bound(std::string(start));
  const auto last = std::find_if(
      first, untaken_.end(), [start](const std::string& name) { return !name.starts_with(start); });
  const size_t count = std::distance(first, last);
  untaken_.erase(first, last);
  return count;
}

void Weights::skip_prediction_layers(int64_t first, int64_t count) {
  size_t tensors = 0;
  for (int64_t layer = first; layer < first + count; ++layer) {
    tensors += skip(text("blk.", layer, "."));
  }
  if (tensors > 0) {
    source_.note(text("the ", tensors, " tensors for multi-token prediction are skipped"));
  }
}

void Weights::skip_vision_tower() {
  const size_t count = skip("v.") + skip("mm.");
  if (count > 0) {
    source_.note(
        text("the ", count, " tensors of the vision tower are skipped; the model takes only text"));
  }
}

void Weights::refuse_untaken() const {
  if (!untaken_.empty()) {
    fail("tensor ", in_quotes(*untaken_.begin()),
         untaken_.size() > 1 ? text(" and ", untaken_.size() - 1, " more") : "",
         " would go unused, which may change the result");
  }
}

Tensor Weights::take_any_shape(const std::string& name) {
  if (taken_.contains(name)) {
    return taken_.at(name);
  }
  if (untaken_.erase(name) == 0) {
    fail("tensor ", in_quotes(name), " is missing");
  }
  Tensor weight = source_.weight(name);
  if (!is_float(weight.dtype())) {
    fail("tensor ", in_quotes(name), " holds ", weight.dtype(), ", not floats");
  }
  taken_.emplace(name, weight);
  return weight;
}

}  // namespace packlane::models
