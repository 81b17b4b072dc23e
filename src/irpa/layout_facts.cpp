#include "irpa/layout_facts.h"

#include "base/text.h"
#include "encoding/block_grid.h"

namespace packlane {
namespace {

std::string json_string(std::string_view value) {
  constexpr std::string_view kDigits = "0123456789abcdef";
  std::string out = "\"";
  for (const char letter : value) {
    const auto code = static_cast<unsigned char>(letter);
    if (code < ' ' || letter == '"' || letter == '\\') {
      out.append("\\u00").append(1, kDigits[code / 16]).append(1, kDigits[code % 16]);
    } else {
      out += letter;
    }
  }
  return out + "\"";
}

}  // namespace

LayoutFacts encoding_facts(const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  LayoutFacts facts = {{"kind", encoding.kind()},
                       {"block_elems", encoding.block_elements()},
                       {"block_bytes", encoding.block_bytes()},
                       {"bits", encoding.bits()}};
  if (const auto order = spec.block_order()) {
    facts.emplace_back("block_order", order->name());
  }
  return facts;
}

LayoutFacts layout_facts(const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  const BlockOrder order = spec.stored_order();
  LayoutFacts facts = encoding_facts(spec);
  facts.emplace_back("shape", spec.shape);
  facts.emplace_back("strides", BlockGrid(spec.shape, encoding).strides(order));
  facts.emplace_back("dtype", text(spec.dtype));
  if (order.tile_rows() > 1) {
    std::vector<int64_t> sizes;
    std::vector<int64_t> units;
    for (const BlockField& field : encoding.fields()) {
      sizes.push_back(field.bytes);
      units.push_back(interleaved_unit(field, order));
    }
    facts.insert(
        facts.end(),
        {{"tile_rows", order.tile_rows()}, {"field_bytes", sizes}, {"field_units", units}});
  }
  if (encoding.trailer_bytes() > 0) {
    facts.emplace_back("trailer_bytes", encoding.trailer_bytes());
  }
  if (encoding.is_opaque()) {
    facts.emplace_back("name", encoding.opaque_name());
  }
  return facts;
}

LayoutFacts decision_facts(const TensorSpec& spec) {
  LayoutFacts facts;
  for (const auto& [key, value] : spec.metadata) {
    const auto* reason = std::any_cast<std::string>(&value);
    if (reason != nullptr && key.starts_with(kDecisionPrefix)) {
      facts.emplace_back(key.substr(kDecisionPrefix.size()), *reason);
    }
  }
  return facts;
}

std::string to_json(const LayoutFacts& facts) {
  std::vector<std::string> members;
  for (const auto& [key, fact] : facts) {
    const auto* word = std::get_if<std::string>(&fact);
    const std::string value = word != nullptr
                                  ? json_string(*word)
                                  : std::visit([](const auto& other) { return text(other); }, fact);
    members.push_back(text(json_string(key), ":", value));
  }
  return "{" + join(members, ",") + "}";
}

}  // namespace packlane
