// What the reader and the writer of manifests share.
#pragma once

#include <array>

#include "packlane/runtime/manifest.h"
#include "runtime/manifest/json_field.h"

namespace packlane {

inline constexpr int64_t kBundleFormat = 2;

/// In the order of StateKind.
inline constexpr std::array<std::string_view, 3> kStateKindNames = {"positional", "ring",
                                                                    "recurrent"};

/// The checksum of the values that could change a result without contradicting any part.
std::string seal_of(const Json& manifest);

/// JSON holds only Unicode, and a path may be any bytes. In a path that is not UTF-8, each byte
/// above 127 is written as a NUL and two hex digits.
std::string escaped_path(const std::string& path);
std::string unescaped_path(const std::string& escaped);

/// Format 1 wrote such a byte as a lone surrogate, which no JSON parser need take.
std::string without_lone_surrogates(std::string_view json);
/// Fills in what format 1 did not state.
void migrate_from_format_1(Manifest& manifest);

/// Throws if the entry points, the states and the slots do not go together.
void check_consistency(const Manifest& manifest);

}  // namespace packlane
