#include "gguf/values.h"

#include <algorithm>
#include <type_traits>
#include <utility>

#include "base/text.h"

namespace packlane::gguf {
namespace {

/// Calls `action` with a value of the C++ type that matches a GGUF type.
template <class Action>
MetadataValue with_value_type(uint32_t type, const Action& action) {
  switch (type) {
    case 0:
      return action(uint8_t{});
    case 1:
      return action(int8_t{});
    case 2:
      return action(uint16_t{});
    case 3:
      return action(int16_t{});
    case 4:
      return action(uint32_t{});
    case 5:
      return action(int32_t{});
    case 6:
      return action(float{});
    case 7:
      return action(bool{});
    case 8:
      return action(std::string{});
    case 9:
      return action(MetadataArray{});
    case 10:
      return action(uint64_t{});
    case 11:
      return action(int64_t{});
    case 12:
      return action(double{});
    default:
      fail("unknown value type ", type);
  }
}

MetadataValue read_array(Cursor& cursor, int depth);

/// One payload, in the type that metadata holds it in. `depth` counts the arrays around it.
template <class Stored>
auto read_payload(Cursor& cursor, int depth) {
  if constexpr (std::is_same_v<Stored, MetadataArray>) {
    return MetadataArray{read_array(cursor, depth + 1)};
  } else if constexpr (std::is_same_v<Stored, std::string>) {
    return cursor.string();
  } else if constexpr (std::is_same_v<Stored, bool>) {
    return cursor.number<uint8_t>() != 0;
  } else if constexpr (std::is_floating_point_v<Stored>) {
    return static_cast<double>(cursor.number<Stored>());
  } else if constexpr (std::is_same_v<Stored, uint64_t>) {
    return cursor.number<uint64_t>();
  } else {
    return static_cast<int64_t>(cursor.number<Stored>());
  }
}

/// Whether the next `count` u64 numbers read the same as i64.
bool next_fit_int64(Cursor cursor, int64_t count) {
  for (int64_t index = 0; index < count; ++index) {
    if (!std::in_range<int64_t>(cursor.number<uint64_t>())) {
      return false;
    }
  }
  return true;
}

template <class Stored>
MetadataValue read_elements(Cursor& cursor, int64_t length, int depth) {
  using Held = decltype(read_payload<Stored>(cursor, depth));
  constexpr int64_t kHeapOverhead = 32;
  // A string or an array has at least its length.
  cursor.require(length * (std::is_arithmetic_v<Stored> ? sizeof(Stored) : sizeof(uint64_t)));
  // No element counts as less than a number, so that the allowance bounds the time too.
  constexpr int64_t kElementBytes = std::max(sizeof(Held), sizeof(int64_t));
  cursor.allowance().charge(length * kElementBytes + kHeapOverhead);
  std::vector<Held> elements;
  elements.reserve(length);
  for (int64_t index = 0; index < length; ++index) {
    elements.push_back(read_payload<Stored>(cursor, depth));
  }
  return elements;
}

MetadataValue read_array(Cursor& cursor, int depth) {
  if (depth > kMaxArrayDepth) {
    fail("its arrays nest deeper than the limit of ", kMaxArrayDepth);
  }
  return with_value_type(cursor.number<uint32_t>(), [&]<class Stored>(const Stored&) {
    const int64_t length =
        cursor.count("the length of its array", kMaxHeaderBytes / sizeof(int64_t));
    if (std::is_same_v<Stored, uint64_t> && next_fit_int64(cursor, length)) {
      return read_elements<int64_t>(cursor, length, depth);
    }
    return read_elements<Stored>(cursor, length, depth);
  });
}

}  // namespace

MetadataValue read_value(Cursor& cursor) {
  const auto type = cursor.number<uint32_t>();
  return with_value_type(type, [&]<class Stored>(const Stored&) -> MetadataValue {
    if constexpr (std::is_same_v<Stored, MetadataArray>) {
      return read_array(cursor, 1);
    } else {
      if (std::is_same_v<Stored, uint64_t> && next_fit_int64(cursor, 1)) {
        return cursor.number<int64_t>();
      }
      return read_payload<Stored>(cursor, 0);
    }
  });
}

std::optional<int64_t> integer_key(const Metadata& metadata, std::string_view key, int64_t limit) {
  const auto entry = metadata.find(key);
  if (entry == metadata.end()) {
    return std::nullopt;
  }
  const auto* value = std::get_if<int64_t>(&entry->second);
  if (value == nullptr || *value < 0 || *value > limit) {
    fail("key ", in_quotes(key), ": ", describe(entry->second), " is not an integer from 0 to ",
         limit);
  }
  return *value;
}

}  // namespace packlane::gguf
