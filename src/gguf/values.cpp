#include "gguf/values.h"

#include <type_traits>
#include <utility>

#include "base/text.h"
#include "gguf/limits.h"

namespace packlane::gguf {
namespace {

constexpr uint32_t kArrayType = 9;

/// Calls `action` with a value of the C++ type that matches a GGUF type other than an array.
template <class Action>
auto with_value_type(uint32_t type, const Action& action) {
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
      return action(std::string_view{});
    case kArrayType:
      fail("arrays of arrays are not supported");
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

/// One payload, in the type that metadata holds it in. A string is still a view.
template <class Stored>
auto read_payload(Cursor& cursor) {
  if constexpr (std::is_same_v<Stored, std::string_view>) {
    return cursor.string();
  } else if constexpr (std::is_same_v<Stored, bool>) {
    return cursor.number<uint8_t>() != 0;
  } else if constexpr (std::is_floating_point_v<Stored>) {
    return static_cast<double>(cursor.number<Stored>());
  } else if constexpr (std::is_same_v<Stored, uint64_t>) {
    return cursor.count("an integer", INT64_MAX);
  } else {
    return static_cast<int64_t>(cursor.number<Stored>());
  }
}

template <class Stored>
using Held = std::conditional_t<std::is_same_v<Stored, std::string_view>, std::string,
                                decltype(read_payload<Stored>(std::declval<Cursor&>()))>;

int64_t read_array_length(Cursor& cursor) {
  return cursor.count("the length of its array", kMaxArrayElements);
}

MetadataValue read_array(Cursor& cursor) {
  return with_value_type(cursor.number<uint32_t>(), [&]<class Stored>(Stored) -> MetadataValue {
    std::vector<Held<Stored>> elements(read_array_length(cursor));
    for (auto&& element : elements) {
      element = read_payload<Stored>(cursor);
    }
    return elements;
  });
}

}  // namespace

int64_t skip_value(Cursor& cursor) {
  const auto type = cursor.number<uint32_t>();
  if (type != kArrayType) {
    with_value_type(type, [&]<class Stored>(Stored) {
      cursor.take(std::is_arithmetic_v<Stored> ? sizeof(Stored) : cursor.number<uint64_t>());
    });
    return 0;
  }
  return with_value_type(cursor.number<uint32_t>(), [&]<class Stored>(Stored) {
    const int64_t length = read_array_length(cursor);
    for (int64_t index = 0; index < length; ++index) {
      read_payload<Stored>(cursor);
    }
    return length;
  });
}

MetadataValue read_value(Cursor cursor) {
  const auto type = cursor.number<uint32_t>();
  if (type == kArrayType) {
    return read_array(cursor);
  }
  return with_value_type(type, [&]<class Stored>(Stored) -> MetadataValue {
    if constexpr (std::is_same_v<Stored, uint64_t>) {
      if (const auto value = Cursor(cursor).number<uint64_t>(); !std::in_range<int64_t>(value)) {
        return value;
      }
    }
    return Held<Stored>(read_payload<Stored>(cursor));
  });
}

int64_t read_integer(Cursor cursor) {
  const auto type = cursor.number<uint32_t>();
  if (type == kArrayType) {
    fail("it is an array, not an integer");
  }
  return with_value_type(type, [&]<class Stored>(Stored) -> int64_t {
    if constexpr (std::is_same_v<Held<Stored>, int64_t>) {
      return read_payload<Stored>(cursor);
    } else {
      fail("it is not an integer");
    }
  });
}

}  // namespace packlane::gguf
