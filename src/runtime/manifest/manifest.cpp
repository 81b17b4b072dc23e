#include <algorithm>

#include "runtime/manifest/format.h"

namespace packlane {
namespace {

/// Throws unless the specs are as `pattern` spells: i for a vector of i32, I for a matrix of i32,
/// and f for a matrix of f32.
void require_signature(const EntryPoint& entry, const TensorSpecs& specs,
                       const std::string& pattern) {
  std::string found;
  for (const TensorSpec& spec : specs) {
    const bool is_whole = spec.dtype == DType::kI32;
    const char matrix = is_whole ? 'I' : spec.dtype == DType::kF32 ? 'f' : '?';
    found += spec.rank() == 2 ? matrix : is_whole && spec.rank() == 1 ? 'i' : '?';
  }
  if (found != pattern) {
    fail("entry_points.", entry.name, " has other inputs or outputs than its name calls for");
  }
}

void check_decoder(const Manifest& manifest) {
  const int64_t slots = manifest.slots();
  const auto check = [&](std::string_view name, int64_t span, const std::string& inputs,
                         const std::string& outputs) {
    const EntryPoint& entry = manifest.entry_point(name);
    require_signature(entry, entry.inputs, inputs);
    require_signature(entry, entry.outputs, outputs);
    if (span > 0 && entry.inputs.back().shape[0] != span) {
      fail("options.slots is ", slots, ", but ", name, " takes a span of the shape ",
           entry.inputs.back().shape);
    }
    if (!outputs.empty() && entry.outputs[0].shape[1] != manifest.vocabulary()) {
      fail("entry_points.", name, " has another vocabulary than decode");
    }
  };
  const TensorSpecs& given = manifest.entry_point("prefill").outputs;
  const size_t hidden = std::max<size_t>(given.size(), 1) - 1;
  check("decode", slots > 1 ? 3 : 2, "ii", "f");
  check("prefill", slots > 1 ? 3 : 2, "ii", std::string(hidden + 1, 'f'));
  check("head", 0, std::string(hidden, 'f') + "i", "f");
  for (size_t i = 0; i < hidden; ++i) {
    if (const int64_t width = manifest.entry_point("head").inputs[i].shape[1];
        width != given[i + 1].shape[1]) {
      fail("entry_points.head takes a width of ", width, ", but prefill gives ",
           given[i + 1].shape[1]);
    }
  }
  if (slots > 1) {
    check("decode_slots", 2 + 2 * slots, "ii", "f");
    check("copy_slot", 3, "i", "");
  }
  const bool drafts = manifest.find_entry_point("draft") != nullptr;
  if (drafts || manifest.find_entry_point("decode_rows") != nullptr) {
    const TensorSpecs& inputs = manifest.entry_point("decode_rows").inputs;
    const int64_t rows = inputs.empty() ? 0 : element_count(inputs[0].shape);
    check("decode_rows", 2 + 2 * rows, "ii", drafts ? "ff" : "f");
  }
  if (drafts) {
    check("draft", slots > 1 ? 3 : 2, "ifi", "ff");
  }
}

}  // namespace

const EntryPoint* Manifest::find_entry_point(std::string_view name) const {
  const auto entry = std::ranges::find(entry_points, name, &EntryPoint::name);
  return entry == entry_points.end() ? nullptr : &*entry;
}

const EntryPoint& Manifest::entry_point(std::string_view name) const {
  const EntryPoint* entry = find_entry_point(name);
  if (entry == nullptr) {
    fail("entry_points.", name, " is missing");
  }
  return *entry;
}

int64_t Manifest::slots() const {
  const auto option = options.find("slots");
  return option == options.end() ? 1 : std::get<int64_t>(option->second);
}

int64_t Manifest::vocabulary() const {
  if (const EntryPoint* decode = find_entry_point("decode")) {
    return decode->outputs.at(0).shape.at(1);
  }
  if (const auto table = tensors.find("token_embd.weight"); table != tensors.end()) {
    for (const auto& [key, fact] : table->second.layout) {
      if (const auto* shape = std::get_if<Shape>(&fact);
          key == "shape" && shape != nullptr && !shape->empty()) {
        return shape->front();
      }
    }
  }
  fail("tensors.token_embd.weight is missing");
}

std::vector<int32_t> Manifest::stop_tokens() const {
  const Json settings = parse_json(text);
  const JsonField listed = JsonField(settings, "text")["stop_tokens"];
  std::vector<int32_t> tokens;
  for (const JsonField& token : listed.exists() ? listed.items() : std::vector<JsonField>{}) {
    tokens.push_back(static_cast<int32_t>(token.integer(0, INT32_MAX)));
  }
  return tokens;
}

void check_consistency(const Manifest& manifest) {
  for (const StateInfo& state : manifest.states) {
    if (state.kind == StateKind::kPositional && state.capacity < manifest.context) {
      fail("context is ", manifest.context, ", but ", in_quotes(state.name), " holds only ",
           state.capacity, " positions");
    }
  }
  for (const EntryPoint& entry : manifest.entry_points) {
    for (const std::string& name : entry.weight_arguments) {
      if (!manifest.tensors.contains(name)) {
        fail("entry_points.", entry.name, ".weight_arguments names ", in_quotes(name),
             ", which is not among the tensors");
      }
    }
  }
  if (manifest.architecture == kProgramArchitecture) {
    return;
  }
  if (const EntryPoint* embed = manifest.find_entry_point("embed")) {
    require_signature(*embed, embed->inputs, "ii");
    require_signature(*embed, embed->outputs, "ff");
    std::ignore = manifest.vocabulary();
    if (const EntryPoint* texts = manifest.find_entry_point("embed_texts")) {
      require_signature(*texts, texts->inputs, "iIi");
      require_signature(*texts, texts->outputs, "ff");
    }
  } else if (const EntryPoint* rank = manifest.find_entry_point("rank")) {
    require_signature(*rank, rank->inputs, "ii");
    require_signature(*rank, rank->outputs, "f");
    std::ignore = manifest.vocabulary();
  } else {
    check_decoder(manifest);
  }
}

}  // namespace packlane
