// Each compile option is declared once, in options.cpp. That table gives Python its keywords, the
// commands their flags, and the manifest and the cache their keys.
#pragma once

#include <functional>
#include <optional>
#include <span>

#include "packlane/pipeline/compile.h"

namespace packlane {

struct Option {
  enum class Type : uint8_t { kFlag, kInteger, kWord, kPath };

  /// How a value goes to and from a member of CompileOptions.
  struct Field {
    Type type;
    std::function<std::optional<OptionValue>(const CompileOptions&)> get;
    std::function<void(CompileOptions&, const OptionValue&)> set;
    /// For an enum, in its order.
    std::vector<std::string_view> choices = {};
  };

  std::string_view name;
  Field field;
  /// The spellings on the command line, separated by spaces.
  std::string_view flags;
  std::string_view help;
  /// Bundles that differ only in options without this share their archive.
  bool changes_archive = true;
  /// Whether only `packlane compile` has the flag.
  bool is_for_export = false;
  /// The least integer that the flag takes.
  int64_t least = 1;
};

std::span<const Option> all_options();

/// Throws for an unknown name, a value of the wrong type and a word that is no choice.
CompileOptions options_from(const OptionValues& values);
/// Every option that has a value, but for paths. All spellings of a choice give the same word.
OptionValues values_of(const CompileOptions& options);

}  // namespace packlane
