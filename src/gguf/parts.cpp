#include "gguf/parts.h"

#include <algorithm>
#include <cctype>
#include <map>
#include <utility>

#include "base/text.h"
#include "gguf/values.h"

namespace packlane::gguf {
namespace {

constexpr std::string_view kIndexKey = "split.no";
constexpr std::string_view kCountKey = "split.count";
constexpr std::string_view kTensorCountKey = "split.tensors.count";

/// Which part a file is.
struct Place {
  /// From 0, although names count from 1.
  int64_t index = 0;
  int64_t count = 1;

  [[nodiscard]] std::string name() const { return text("part ", index + 1, " of ", count); }
  bool operator==(const Place&) const = default;
};

Place stated_place(const Metadata& metadata) {
  // A file that was merged from parts keeps the keys, with a count of 0.
  const int64_t count = integer_key(metadata, kCountKey, kMaxParts).value_or(1);
  if (count <= 1) {
    return {};
  }
  const auto index = integer_key(metadata, kIndexKey, count - 1);
  if (!index) {
    fail("key ", in_quotes(kIndexKey), " is missing, although the file is one of ", count,
         " parts");
  }
  return {*index, count};
}

std::string five_digits(int64_t number) {
  const std::string digits = text(number);
  return std::string(5 - digits.size(), '0') + digits;
}

/// The paths of all parts, from that of one. They keep its letter case.
std::vector<std::string> paths_of_parts(const std::string& path, Place place) {
  const std::string ending =
      text("-", five_digits(place.index + 1), "-of-", five_digits(place.count), ".gguf");
  const size_t start = path.size() - std::min(path.size(), ending.size());
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  if (!std::ranges::equal(path.substr(start), ending, {}, lower)) {
    fail("the file is ", place.name(), ", so its name must end in ", ending,
         " for the other parts to be found");
  }
  std::vector<std::string> paths(place.count, path);
  for (int64_t index = 0; index < place.count; ++index) {
    paths[index].replace(start + 1, 5, five_digits(index + 1));
  }
  return paths;
}

Part read_part(const std::string& path, MemoryAllowance& allowance) {
  const auto file = std::make_shared<const MappedFile>(path);
  return {path, file, within(path, [&] { return read_header(*file, allowance); })};
}

std::vector<Part> with_other_parts(Part named, MemoryAllowance& allowance) {
  const Place place = stated_place(named.header.metadata);
  std::vector<Part> parts(place.count);
  if (place.count > 1) {
    const std::vector<std::string> paths = paths_of_parts(named.path, place);
    for (Place other = {0, place.count}; other.index < place.count; ++other.index) {
      if (other != place) {
        parts[other.index] =
            within(other.name(), [&] { return read_part(paths[other.index], allowance); });
      }
    }
  }
  parts[place.index] = std::move(named);
  return parts;
}

/// Parts carry no mark of their model, so a foreign one shows only by what it contradicts.
void check_belonging(const Metadata& own, Place place, const Metadata& first_part) {
  if (const Place stated = stated_place(own); stated != place) {
    fail("its keys say that it is ", stated.count > 1 ? stated.name() : "a whole model");
  }
  if (place.index == 0) {
    return;
  }
  for (const auto& [key, value] : own) {
    const auto first = first_part.find(key);
    if (key != kIndexKey && key != kAlignmentKey && first != first_part.end() &&
        first->second != value) {
      fail("it does not belong with the first part: key ", in_quotes(key), " is ", describe(value),
           " here and ", describe(first->second), " there");
    }
  }
}

/// The index of the part that holds each tensor.
using Holders = std::map<std::string_view, int64_t>;

void claim_tensors(const Header& header, Place place, Holders& holders) {
  for (const GgufTensor& tensor : header.tensors) {
    if (const auto [holder, is_new] = holders.emplace(tensor.name, place.index); !is_new) {
      fail("tensor ", in_quotes(tensor.name), ": ",
           holder->second == place.index ? "it appears twice"
                                         : text("it is in part ", holder->second + 1, " too"));
    }
  }
}

void check_parts(std::vector<Part>& parts, const std::string& named_path) {
  const Metadata& first_part = parts.front().header.metadata;
  Holders holders;
  for (Place place = {0, std::ssize(parts)}; place.index < place.count; ++place.index) {
    Part& part = parts[place.index];
    const auto check = [&] {
      check_belonging(part.header.metadata, place, first_part);
      claim_tensors(part.header, place, holders);
      locate_tensors(part.header, first_part);
    };
    if (part.path == named_path) {
      check();
    } else {
      within(text(place.name(), ": ", part.path), check);
    }
  }
  if (parts.size() == 1) {
    return;
  }
  const auto stated = integer_key(first_part, kTensorCountKey, INT32_MAX);
  if (stated && *stated != std::ssize(holders)) {
    fail("the ", parts.size(), " parts hold ", holders.size(), " tensors, but key ",
         in_quotes(kTensorCountKey), " is ", *stated, ": they are not from one split");
  }
}

}  // namespace

std::vector<Part> read_parts(const std::string& path) {
  MemoryAllowance allowance;
  Part named = read_part(path, allowance);
  return within(path, [&] {
    std::vector<Part> parts = with_other_parts(std::move(named), allowance);
    check_parts(parts, path);
    return parts;
  });
}

}  // namespace packlane::gguf
