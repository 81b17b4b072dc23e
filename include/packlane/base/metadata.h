#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

namespace packlane {

struct MetadataArray;

/// A value from a model file's header. Integers of every width are int64_t; uint64_t holds only
/// those above INT64_MAX, and the arrays that have one.
using MetadataValue =
    std::variant<bool, int64_t, uint64_t, double, std::string, std::vector<bool>,
                 std::vector<int64_t>, std::vector<double>, std::vector<std::string>,
                 std::vector<uint64_t>, std::vector<MetadataArray>>;

/// An array that is an element of another.
struct MetadataArray {
  MetadataValue elements;
};

bool operator==(const MetadataArray& a, const MetadataArray& b);

using Metadata = std::map<std::string, MetadataValue, std::less<>>;

/// The number that a value stands for, whichever type its writer chose. A boolean is 0 or 1, and an
/// array counts if all of its elements are equal.
std::optional<double> as_number(const MetadataValue& value);

/// For a message: "4096", "true", "'yarn'", "an array of 32".
std::string describe(const MetadataValue& value);

}  // namespace packlane
