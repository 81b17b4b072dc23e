#include "pipeline/options.h"

#include <algorithm>

#include "base/text.h"

namespace packlane {
namespace {

template <class T>
struct WithoutOptional : std::type_identity<T> {};
template <class T>
struct WithoutOptional<std::optional<T>> : std::type_identity<T> {};

template <class Value>
OptionValue to_option_value(const Value& value, const std::vector<std::string_view>& choices) {
  if constexpr (std::is_enum_v<Value>) {
    return std::string(choices.at(static_cast<size_t>(value)));
  } else if constexpr (std::is_same_v<Value, BlockOrder>) {
    return value.name();
  } else if constexpr (std::is_same_v<Value, std::string>) {
    return lowercase(value);
  } else {
    return value;
  }
}

template <class Value>
Value from_option_value(const OptionValue& value, const std::vector<std::string_view>& choices) {
  if constexpr (std::is_enum_v<Value>) {
    const auto place = std::ranges::find(choices, lowercase(std::get<std::string>(value)));
    if (place == choices.end()) {
      fail("must be one of ", join(choices), ", not ", in_quotes(std::get<std::string>(value)));
    }
    return static_cast<Value>(place - choices.begin());
  } else if constexpr (std::is_same_v<Value, BlockOrder>) {
    return BlockOrder::parse(std::get<std::string>(value));
  } else {
    return std::get<Value>(value);
  }
}

/// `member` gives a reference to the member of the options that it is called with.
template <class Member>
Option::Field option_field(Member member, const std::vector<std::string_view>& choices = {}) {
  using Value = typename WithoutOptional<
      std::remove_cvref_t<decltype(member(std::declval<CompileOptions&>()))>>::type;
  const auto get = [=](const CompileOptions& options) -> std::optional<OptionValue> {
    std::optional<Value> value;
    value = member(options);
    return value ? std::optional(to_option_value(*value, choices)) : std::nullopt;
  };
  const auto set = [=](CompileOptions& options, const OptionValue& value) {
    member(options) = from_option_value<Value>(value, choices);
  };
  const Option::Type number =
      std::is_same_v<Value, bool> ? Option::Type::kFlag : Option::Type::kInteger;
  return {std::is_integral_v<Value> ? number : Option::Type::kWord, get, set, choices};
}

Option::Field as_path(Option::Field field) {
  field.type = Option::Type::kPath;
  return field;
}

// NOLINTNEXTLINE(bugprone-macro-parentheses): a member's name cannot stand in parentheses.
#define PACKLANE_MEMBER(name) [](auto& options) -> auto& { return options.name; }

std::vector<Option> make_options() {
  return {
      {.name = "target",
       .field = option_field(PACKLANE_MEMBER(target)),
       .flags = "--target",
       .help = "host (the default), or one that `packlane targets` lists; cuda:sm_89 names a GPU."},
      {.name = "kernels",
       .field = option_field(PACKLANE_MEMBER(kernels), {"tuned", "portable"}),
       .flags = "--kernels",
       .help = "By default tuned on a CPU that has them."},
      {.name = "profile",
       .field = option_field(PACKLANE_MEMBER(profile)),
       .flags = "--profile",
       .help = "desktop (the default), edge or mobile."},
      {.name = "context",
       .field = option_field(PACKLANE_MEMBER(context)),
       .flags = "-c --ctx-size",
       .help =
           "Tokens of context. By default the profile's, 4096 on a desktop; 0 is the model's own.",
       .changes_archive = false,
       .least = 0},
      {.name = "slots",
       .field = option_field(PACKLANE_MEMBER(slots)),
       .flags = "-np --parallel",
       .help = "Sequences that are decoded together, each with its own context. 1 by default, at "
               "most 64.",
       .changes_archive = false},
      {.name = "cache_type_k",
       .field = option_field(PACKLANE_MEMBER(cache_type_k)),
       .flags = "-ctk --cache-type-k",
       .help = "Keys in the KV cache: f16 (the default), q8_0, q4_0, turboN or turboN_qjl; N is 2, "
               "3, 4 or 8.",
       .changes_archive = false},
      {.name = "cache_type_v",
       .field = option_field(PACKLANE_MEMBER(cache_type_v)),
       .flags = "-ctv --cache-type-v",
       .help = "The same for values.",
       .changes_archive = false},
      {.name = "strict",
       .field = option_field(PACKLANE_MEMBER(strict)),
       .flags = "--strict",
       .help = "Refuse to widen or decode any weight."},
      {.name = "block_order",
       .field = option_field(PACKLANE_MEMBER(block_order)),
       .flags = "--block-order",
       .help = "Force ROW_MAJOR, INPUT_BLOCK_MAJOR, ROW_TILES_8 or FIELD_PLANES_32."},
      {.name = "shard",
       .field = option_field(PACKLANE_MEMBER(shard)),
       .flags = "--shard",
       .help = "On XLA, split the model over this many devices.",
       .changes_archive = false},
      {.name = "pre_tokenizer",
       .field = option_field(PACKLANE_MEMBER(pre_tokenizer)),
       .flags = "--pre-tokenizer",
       .help = "How text is cut into words, for a file that does not say: llama-bpe, qwen2, ...",
       .changes_archive = false},
      {.name = "prediction_head",
       .field = option_field(PACKLANE_MEMBER(prediction_head)),
       .flags = "--prediction-head",
       .help = "Keep the head for multi-token prediction, which --spec-type draft-mtp needs.",
       .is_for_export = true},
      {.name = "weight_type",
       .field = option_field(PACKLANE_MEMBER(weight_type)),
       .flags = "--type",
       .help = "Quantize the float weights of an ONNX file: Q8_0, Q8_ROW, Q4_0, Q4_K, F16, ...",
       .is_for_export = true},
      {.name = "weights",
       .field = option_field(PACKLANE_MEMBER(emit.weights),
                             {"archive", "inline", "by-size", "arguments"}),
       .flags = "--weights",
       .help = "Where weights go. By default the archive.",
       .is_for_export = true},
      {.name = "inline_limit",
       .field = option_field(PACKLANE_MEMBER(emit.inline_limit)),
       .flags = "--inline-limit",
       .help = "With by-size, the most bytes kept inline.",
       .is_for_export = true},
      {.name = "encodings_on_types",
       .field = option_field(PACKLANE_MEMBER(emit.encodings_on_types)),
       .flags = "--encodings-on-types",
       .help = "Put each encoding on its tensor type.",
       .is_for_export = true},
      {.name = "quant_types",
       .field = option_field(PACKLANE_MEMBER(quant_types)),
       .flags = "--quant-types",
       .help = "Use !quant.uniform types where they are exact.",
       .is_for_export = true},
      {.name = "dump_passes",
       .field = as_path(option_field(PACKLANE_MEMBER(dump_passes))),
       .flags = "--dump-passes",
       .help = "A folder for the graph after each pass.",
       .is_for_export = true},
  };
}

#undef PACKLANE_MEMBER

}  // namespace

std::span<const Option> all_options() {
  static const std::vector<Option> kOptions = make_options();
  return kOptions;
}

CompileOptions options_from(const OptionValues& values) {
  constexpr std::array kTypeNames = {"true or false", "a whole number", "a string"};
  CompileOptions options;
  for (const auto& [name, value] : values) {
    const auto option = std::ranges::find(all_options(), name, &Option::name);
    if (option == all_options().end()) {
      std::vector<std::string_view> names;
      std::ranges::transform(all_options(), std::back_inserter(names), &Option::name);
      fail("unknown option ", in_quotes(name), "; the options are ", join(names));
    }
    // The types are in the order of OptionValue's, and a path is a string.
    const size_t type = std::min(static_cast<size_t>(option->field.type), kTypeNames.size() - 1);
    if (value.index() != type) {
      fail(name, ": must be ", kTypeNames.at(type));
    }
    within(name, [&] { option->field.set(options, value); });
  }
  return options;
}

OptionValues values_of(const CompileOptions& options) {
  OptionValues values;
  for (const Option& option : all_options()) {
    if (const auto value = option.field.get(options);
        value && option.field.type != Option::Type::kPath) {
      values.emplace(option.name, *value);
    }
  }
  return values;
}

}  // namespace packlane
