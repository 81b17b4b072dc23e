#include "packlane/base/metadata.h"

#include <algorithm>
#include <type_traits>

#include "base/text.h"

namespace packlane {

bool operator==(const MetadataArray& a, const MetadataArray& b) {
  return a.elements == b.elements;
}

std::optional<double> as_number(const MetadataValue& value) {
  return std::visit(
      []<class T>(const T& held) -> std::optional<double> {
        if constexpr (std::is_arithmetic_v<T>) {
          return static_cast<double>(held);
        } else if constexpr (std::is_same_v<T, std::string> ||
                             !std::is_arithmetic_v<typename T::value_type>) {
          return std::nullopt;
        } else {
          if (held.empty() || !std::equal(held.begin() + 1, held.end(), held.begin())) {
            return std::nullopt;
          }
          return static_cast<double>(held.front());
        }
      },
      value);
}

std::string describe(const MetadataValue& value) {
  return std::visit(
      []<class T>(const T& held) -> std::string {
        if constexpr (std::is_same_v<T, bool>) {
          return held ? "true" : "false";
        } else if constexpr (std::is_arithmetic_v<T>) {
          return text(held);
        } else if constexpr (std::is_same_v<T, std::string>) {
          return in_quotes(held);
        } else {
          return text("an array of ", held.size());
        }
      },
      value);
}

}  // namespace packlane
