#include "runtime/manifest/json_field.h"

namespace packlane {

Json parse_json(std::string_view text) {
  constexpr int kDeepestNesting = 32;
  Json root;
  try {
    root = Json::parse(text);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail("not valid JSON: ", in_quotes(message.substr(message.find(' ') + 1)));
  }
  // The parser needs no recursion, but copying and printing do.
  for (std::vector<std::pair<const Json*, int>> pending = {{&root, 0}}; !pending.empty();) {
    const auto [value, depth] = pending.back();
    pending.pop_back();
    if (depth > kDeepestNesting) {
      fail("nested more than ", kDeepestNesting, " levels deep");
    }
    for (const Json& inner : *value) {
      if (inner.is_structured()) {
        pending.emplace_back(&inner, depth + 1);
      }
    }
  }
  return root;
}

JsonField JsonField::operator[](const std::string& key) const {
  static const Json kMissing;
  require(value_->is_object(), "a table");
  const auto member = value_->find(key);
  const std::string quoted = in_quotes(key);
  const std::string name = quoted.size() == key.size() + 2 ? key : quoted;
  return JsonField(member == value_->end() ? kMissing : *member,
                   path_.empty() ? name : path_ + "." + name);
}

std::vector<std::pair<std::string, JsonField>> JsonField::members() const {
  require(value_->is_object(), "a table");
  std::vector<std::pair<std::string, JsonField>> fields;
  for (const auto& member : value_->items()) {
    fields.emplace_back(member.key(), (*this)[member.key()]);
  }
  return fields;
}

std::vector<JsonField> JsonField::items() const {
  require(value_->is_array(), "a list");
  std::vector<JsonField> fields;
  for (const Json& item : *value_) {
    fields.emplace_back(item, text(path_, "[", fields.size(), "]"));
  }
  return fields;
}

std::string JsonField::word() const {
  require(value_->is_string(), "a string");
  return value_->get<std::string>();
}

std::vector<std::string> JsonField::words() const {
  std::vector<std::string> words;
  for (const JsonField& item : items()) {
    words.push_back(item.word());
  }
  return words;
}

int64_t JsonField::integer(int64_t least, int64_t most) const {
  require(value_->is_number_integer(), "a whole number");
  const bool is_huge = value_->is_number_unsigned() && value_->get<uint64_t>() > INT64_MAX;
  if (is_huge || value_->get<int64_t>() < least || value_->get<int64_t>() > most) {
    refuse("must be from ", least, " to ", most, ", not ", value_->dump());
  }
  return value_->get<int64_t>();
}

double JsonField::number() const {
  require(value_->is_number(), "a number");
  return value_->get<double>();
}

void JsonField::require(bool has_type, std::string_view type) const {
  if (!has_type) {
    refuse(exists() ? text("must be ", type) : "is missing");
  }
}

}  // namespace packlane
