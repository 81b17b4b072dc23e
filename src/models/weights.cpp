#include "models/weights.h"

#include "base/text.h"
#include "models/limits.h"

namespace packlane::models {

Tensor Weights::take(const std::string& name, const Shape& shape) {
  Tensor weight = take_any_shape(name);
  if (weight.shape() != shape) {
    fail("tensor ", in_quotes(name), " has shape ", weight.shape(),
         ", but the model's keys call for ", shape);
  }
  return weight;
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

void Weights::skip_vision_tower() {
  const size_t count = std::erase_if(untaken_, [](const std::string& name) {
    return name.starts_with("v.") || name.starts_with("mm.");
  });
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
