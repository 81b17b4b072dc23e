#include "packlane/runtime/session.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "packlane/tensor/ops.h"

namespace packlane {
namespace {

Tensor token_vector(std::span<const int32_t> tokens) {
  return {{std::ssize(tokens)}, std::vector(tokens.begin(), tokens.end())};
}

/// Some rows of an f32 matrix, without a copy.
Tensor view_of_rows(const Tensor& matrix, int64_t first, int64_t count) {
  SharedBytes bytes = matrix.data().bytes();
  const int64_t row_bytes = matrix.size(1) * size_of(DType::kF32);
  bytes.view = bytes.view.subspan(first * row_bytes, count * row_bytes);
  return Tensor(TensorData({count, matrix.size(1)}, DType::kF32, std::move(bytes)));
}

}  // namespace

Session::Session(Manifest manifest, Module& module)
    : manifest_(std::move(manifest)), module_(module), memory_(manifest_, module) {}

int64_t Session::batch_tokens() const {
  return manifest_.entry_point("prefill").inputs[0].shape[0];
}

int64_t Session::step_rows() const {
  const EntryPoint* entry = manifest_.find_entry_point("decode_rows");
  return entry != nullptr ? entry->inputs[0].shape[0] : memory_.slots();
}

bool Session::has_prediction_head() const {
  return manifest_.find_entry_point("draft") != nullptr;
}

Tensor Session::append(int64_t slot, std::span<const int32_t> tokens) {
  while (tokens.size() != 1) {
    const Prefilled batch = prefill(slot, tokens);
    tokens = tokens.subspan(batch.count);
    if (tokens.empty()) {
      return batch.logits;
    }
  }
  return write("decode", slot, tokens)[0];
}

Session::Prefilled Session::prefill(int64_t slot, std::span<const int32_t> tokens) {
  const int64_t position = std::ssize(memory_.tokens(slot));
  check_tokens(tokens, position);
  const int64_t count = memory_.room(slot, std::min<int64_t>(std::ssize(tokens), batch_tokens()));
  const Tensors results = write("prefill", slot, tokens.first(count));
  return {slot, position, count, results[0], {results.begin() + 1, results.end()}};
}

Tensor Session::logits(const Prefilled& batch, int64_t first) {
  if (first < 0 || first >= batch.count) {
    fail("a batch of ", batch.count, " tokens has no row ", first);
  }
  const int64_t count =
      std::min(batch.count - first, manifest_.entry_point("head").outputs[0].shape[0]);
  Tensors inputs;
  for (const Tensor& hidden : batch.hidden) {
    inputs.push_back(view_of_rows(hidden, first, count));
  }
  inputs.push_back(span_for("head", batch.slot, batch.position + first, count));
  return view_of_rows(call("head", inputs)[0], 0, count);
}

Session::Decoded Session::decode(std::span<const Row> rows) {
  if (rows.empty() || std::ssize(rows) > step_rows()) {
    fail("one step takes from 1 to ", step_rows(), " rows, not ", rows.size());
  }
  const bool is_wide = has_prediction_head() || std::ssize(rows) > memory_.slots();
  if (rows.size() == 1 && !is_wide) {
    return {write("decode", rows[0].slot, {&rows[0].token, 1})[0]};
  }
  const int64_t capacity = is_wide ? step_rows() : memory_.slots();
  std::vector<int32_t> tokens;
  std::vector<int32_t> span = {0, static_cast<int32_t>(rows.size())};
  span.resize(2 + 2 * capacity);
  std::map<int64_t, std::vector<int32_t>> added;
  for (const auto [slot, token] : rows) {
    const size_t position = memory_.tokens(slot).size() + added[slot].size();
    check_tokens({&token, 1}, static_cast<int64_t>(position));
    span[2 + tokens.size()] = static_cast<int32_t>(slot);
    span[2 + capacity + tokens.size()] = static_cast<int32_t>(position);
    tokens.push_back(token);
    added[slot].push_back(token);
  }
  for (const auto& [slot, own] : added) {
    memory_.begin_write(slot, std::ssize(own));
  }
  const Tensors results =
      call(is_wide ? "decode_rows" : "decode_slots", {token_vector(tokens), token_vector(span)});
  for (const auto& [slot, own] : added) {
    memory_.end_write(slot, own, false);
  }
  return {view_of_rows(results[0], 0, std::ssize(rows)),
          results.size() > 1 ? std::optional(results[1]) : std::nullopt};
}

Session::Decoded Session::draft(Row row, int64_t position, const Tensor& hidden) {
  if (position < std::ssize(memory_.tokens(row.slot))) {
    fail("slot ", row.slot, " has a token at position ", position, " already");
  }
  check_tokens({&row.token, 1}, position);
  const Tensors results = call(
      "draft", {token_vector({&row.token, 1}), hidden, span_for("draft", row.slot, position, 1)});
  return {results[0], results[1]};
}

Tensors Session::embed(std::span<const int32_t> tokens) {
  check_tokens(tokens, 0);
  const std::string_view name = manifest_.find_entry_point("rank") != nullptr ? "rank" : "embed";
  return call(name, {token_vector(tokens), span_for(name, 0, 0, std::ssize(tokens))});
}

Tensors Session::embed_some(std::span<const std::vector<int32_t>> texts) {
  if (texts.empty()) {
    fail("there is no text to embed");
  }
  const EntryPoint* entry = manifest_.find_entry_point("embed_texts");
  if (entry == nullptr || std::ssize(texts[0]) > entry->inputs[1].shape[1]) {
    return embed(texts[0]);
  }
  const int64_t capacity = entry->inputs[0].shape[0];
  const Shape& table = entry->inputs[1].shape;
  std::vector<int32_t> tokens;
  std::vector<int32_t> rows(element_count(table), -1);
  std::vector<int32_t> span(2 + 2 * capacity);
  int32_t slot = 0;
  for (; slot < std::min<int64_t>(table[0], std::ssize(texts)) &&
         std::ssize(texts[slot]) <= std::min<int64_t>(table[1], capacity - std::ssize(tokens));
       ++slot) {
    check_tokens(texts[slot], 0);
    for (int32_t position = 0; position < std::ssize(texts[slot]); ++position) {
      rows[slot * table[1] + position] = span[1];
      span[2 + span[1]] = slot;
      span[2 + capacity + span[1]++] = position;
      tokens.push_back(texts[slot][position]);
    }
  }
  Tensors results =
      call("embed_texts", {token_vector(tokens), Tensor(table, rows), token_vector(span)});
  for (Tensor& result : results) {
    result = view_of_rows(result, 0, result.size(0) / table[0] * slot);
  }
  return results;
}

Tensors Session::call(std::string_view name, Tensors inputs) {
  const EntryPoint& entry = manifest_.entry_point(name);
  for (size_t i = 0; i < inputs.size(); ++i) {
    Shape padding(inputs[i].rank(), 0);
    padding[0] = entry.inputs.at(i).shape[0] - inputs[i].size(0);
    inputs[i] = pad(inputs[i], Shape(padding.size(), 0), padding);
  }
  Tensors results = module_.call(name, inputs);
  const auto fits = [](const Tensor& result, const TensorSpec& spec) {
    return result.shape() == spec.shape && result.dtype() == spec.dtype;
  };
  if (!std::ranges::equal(results, entry.outputs, fits)) {
    fail(name, " gives other shapes than the manifest states");
  }
  return results;
}

Tensors Session::write(std::string_view name, int64_t slot, std::span<const int32_t> tokens) {
  const int64_t position = std::ssize(memory_.tokens(slot));
  check_tokens(tokens, position);
  memory_.begin_write(slot, std::ssize(tokens));
  Tensors results =
      call(name, {token_vector(tokens), span_for(name, slot, position, std::ssize(tokens))});
  memory_.end_write(slot, tokens, name == "prefill");
  return results;
}

void Session::check_tokens(std::span<const int32_t> tokens, int64_t position) const {
  if (tokens.empty() || position + std::ssize(tokens) > manifest_.context) {
    fail("got ", position + std::ssize(tokens), " tokens; the context holds from 1 to ",
         manifest_.context);
  }
  const int64_t vocabulary = manifest_.vocabulary();
  for (const int32_t token : tokens) {
    if (token < 0 || token >= vocabulary) {
      fail("token ", token, " is outside the vocabulary of ", vocabulary);
    }
  }
}

Tensor Session::span_for(std::string_view name, int64_t slot, int64_t position,
                         int64_t count) const {
  const std::array values = {static_cast<int32_t>(position), static_cast<int32_t>(count),
                             static_cast<int32_t>(slot)};
  const auto size = static_cast<size_t>(manifest_.entry_point(name).inputs.back().shape[0]);
  return token_vector(std::span(values).first(std::min(size, values.size())));
}

}  // namespace packlane
