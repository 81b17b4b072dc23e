#include "packlane/base/dtype.h"

#include <array>

namespace packlane {
namespace {

struct DTypeFacts {
  std::string_view name;
  int64_t size;
};

// In the order of the enumerators.
constexpr std::array<DTypeFacts, 9> kDTypes = {{{"i1", 1},
                                                {"i8", 1},
                                                {"i16", 2},
                                                {"i32", 4},
                                                {"i64", 8},
                                                {"f16", 2},
                                                {"bf16", 2},
                                                {"f32", 4},
                                                {"f64", 8}}};

}  // namespace

std::string_view name_of(DType dtype) {
  return kDTypes.at(static_cast<size_t>(dtype)).name;
}

int64_t size_of(DType dtype) {
  return kDTypes.at(static_cast<size_t>(dtype)).size;
}

bool is_float(DType dtype) {
  return dtype >= DType::kF16;
}

}  // namespace packlane
