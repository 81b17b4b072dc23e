#include "packlane/memory/profile.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <vector>

#include "base/text.h"

namespace packlane {

std::span<const Profile> all_profiles() {
  static const std::array profiles = {
      Profile{},
      Profile{.name = "edge", .strict = true, .default_context = 2048, .batch_tokens = 64},
      Profile{.name = "mobile", .strict = true, .default_context = 1024, .batch_tokens = 32},
  };
  return profiles;
}

const Profile& find_profile(std::string_view name) {
  const auto lower = [](unsigned char letter) { return static_cast<char>(std::tolower(letter)); };
  std::vector<std::string> names;
  for (const Profile& profile : all_profiles()) {
    if (std::ranges::equal(name, profile.name, {}, lower)) {
      return profile;
    }
    names.push_back(profile.name);
  }
  fail("unknown profile ", in_quotes(name), "; the known ones are ", join(names));
}

}  // namespace packlane
