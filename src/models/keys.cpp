#include "models/keys.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/text.h"

namespace packlane::models {
namespace {

/// NaN, which passes no range check, if the value is not one number.
double number_or_nan(const MetadataValue& value) {
  return as_number(value).value_or(std::numeric_limits<double>::quiet_NaN());
}

bool is_whole_within(double number, int64_t least, int64_t most) {
  return number >= static_cast<double>(least) && number <= static_cast<double>(most) &&
         number == std::floor(number);
}

template <class Element>
std::optional<std::vector<double>> numbers_in(const MetadataValue* value) {
  const auto* array = std::get_if<std::vector<Element>>(value);
  if (array == nullptr) {
    return std::nullopt;
  }
  return std::vector<double>(array->begin(), array->end());
}

}  // namespace

int64_t Keys::count(std::string_view name, int64_t limit, std::optional<int64_t> fallback) {
  return count_from(1, name, limit, fallback);
}

int64_t Keys::count_or_zero(std::string_view name, int64_t limit, int64_t fallback) {
  return count_from(0, name, limit, fallback);
}

int64_t Keys::count_from(int64_t least, std::string_view name, int64_t limit,
                         std::optional<int64_t> fallback) {
  const MetadataValue* value = read(name);
  if (value == nullptr && fallback) {
    return *fallback;
  }
  const double found = value != nullptr ? number_or_nan(*value) : -1;
  if (!is_whole_within(found, least, limit)) {
    refuse(name, text("it must be one whole number from ", least, " to ", limit));
  }
  return static_cast<int64_t>(found);
}

std::vector<int64_t> Keys::counts(std::string_view name, size_t layers, int64_t limit,
                                  std::optional<int64_t> fallback) {
  if (const MetadataValue* value = find(name);
      value == nullptr || as_number(*value) || per_layer(name, layers).empty()) {
    std::vector same(layers, count_from(0, name, limit, fallback));
    return same;
  }
  std::vector<int64_t> each;
  for (const double found : per_layer(name, layers)) {
    if (!is_whole_within(found, 0, limit)) {
      refuse(name, text("each element must be a whole number from 0 to ", limit));
    }
    each.push_back(static_cast<int64_t>(found));
  }
  return each;
}

double Keys::multiplier(std::string_view name, double fallback) {
  const double stated = number(name, 0);
  return stated == 0 ? fallback : stated;
}

double Keys::number(std::string_view name, std::optional<double> fallback) {
  const MetadataValue* value = read(name);
  if (value == nullptr && fallback) {
    return *fallback;
  }
  const double found = value != nullptr ? number_or_nan(*value) : -1;
  if (found >= 0 && found <= std::numeric_limits<float>::max()) {
    return found;
  }
  refuse(name, "it must be one finite number that is not negative");
}

std::string Keys::word(std::string_view name, std::string_view fallback) {
  const MetadataValue* value = read(name);
  if (value == nullptr) {
    return std::string(fallback);
  }
  if (const auto* found = std::get_if<std::string>(value)) {
    return *found;
  }
  refuse(name, "it must be a string");
}

std::vector<double> Keys::per_layer(std::string_view name, size_t layers) {
  const MetadataValue* value = find(name);
  for (const auto& numbers :
       {numbers_in<bool>(value), numbers_in<int64_t>(value), numbers_in<double>(value)}) {
    if (numbers) {
      read(name);
      if (numbers->size() != layers && numbers->size() != layers + more_layers_) {
        refuse(name, text("it must have one element for each of the ", layers, " layers"));
      }
      return {numbers->begin(), numbers->begin() + static_cast<int64_t>(layers)};
    }
  }
  return {};
}

void Keys::ignore_all(std::string_view stem) {
  for (const std::string& name : unread()) {
    if (name.starts_with(stem)) {
      read(name);
    }
  }
}

void Keys::require(std::string_view name, double value, std::string_view otherwise) {
  if (const MetadataValue* found = read(name); found != nullptr && as_number(*found) != value) {
    refuse(name, otherwise);
  }
}

void Keys::refuse(std::string_view name, std::string_view cause) const {
  const std::string key = text(prefix_, name);
  const auto entry = metadata_.find(key);
  fail("key ", in_quotes(key), " is ",
       entry == metadata_.end() ? "missing" : describe(entry->second), ": ", cause);
}

bool Keys::is_unread(std::string_view name) const {
  return !read_.contains(text(prefix_, name));
}

bool Keys::has_tensor(std::string_view name) const {
  return std::ranges::count(tensor_names_, name) > 0;
}

std::vector<std::string> Keys::unread() const {
  std::vector<std::string> names;
  for (const auto& [key, value] : metadata_) {
    if (key.starts_with(prefix_) && !read_.contains(key)) {
      names.push_back(key.substr(prefix_.size()));
    }
  }
  return names;
}

const MetadataValue* Keys::find(std::string_view name) const {
  const auto entry = metadata_.find(text(prefix_, name));
  return entry == metadata_.end() ? nullptr : &entry->second;
}

const MetadataValue* Keys::read(std::string_view name) {
  read_.insert(text(prefix_, name));
  return find(name);
}

}  // namespace packlane::models
