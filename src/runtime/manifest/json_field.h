// Typed access to a JSON document, with errors that name the key.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <vector>

#include "base/text.h"

namespace packlane {

using Json = nlohmann::json;

/// Throws for text that is not JSON, or that is nested more deeply than a manifest can be.
Json parse_json(std::string_view text);

/// A value, which may be missing, and its path from the root. A null counts as missing.
class JsonField {
 public:
  explicit JsonField(const Json& value, std::string path = "")
      : value_(&value), path_(std::move(path)) {}

  [[nodiscard]] bool exists() const { return !value_->is_null(); }
  [[nodiscard]] const Json& json() const { return *value_; }

  JsonField operator[](const std::string& key) const;
  [[nodiscard]] std::vector<std::pair<std::string, JsonField>> members() const;
  [[nodiscard]] std::vector<JsonField> items() const;

  [[nodiscard]] std::string word() const;
  [[nodiscard]] std::vector<std::string> words() const;
  [[nodiscard]] int64_t integer(int64_t least = 0, int64_t most = INT64_MAX) const;
  [[nodiscard]] double number() const;

  /// Throws the path and then the cause.
  template <class... Parts>
  [[noreturn]] void refuse(const Parts&... cause) const {
    fail(path_.empty() ? "it" : path_, " ", cause...);
  }

 private:
  void require(bool has_type, std::string_view type) const;

  const Json* value_;
  std::string path_;
};

}  // namespace packlane
