#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

namespace packlane {

/// How freely a kind of machine may spend memory. The defaults are those of the desktop.
struct Profile {
  std::string name = "desktop";
  /// Whether a weight that no kernel takes is refused instead of widened.
  bool strict = false;
  /// The most tokens that the KV cache holds, unless a length is asked for.
  int64_t default_context = 4096;
  /// Tokens in one prefill batch. Scratch memory grows with it.
  int64_t batch_tokens = 128;
};

/// Desktop, edge and mobile.
std::span<const Profile> all_profiles();

/// By name, in any letter case. Throws for an unknown one, listing the known.
const Profile& find_profile(std::string_view name);

}  // namespace packlane
