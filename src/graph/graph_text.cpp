#include "base/text.h"
#include "packlane/graph/graph.h"

namespace packlane {
namespace {

std::string value_label(Value value) {
  return value.result == 0 ? text("%", value.node) : text("%", value.node, "#", value.result);
}

std::string value_labels(const std::vector<Value>& values) {
  std::vector<std::string> labels;
  labels.reserve(values.size());
  for (const Value value : values) {
    labels.push_back(value_label(value));
  }
  return join(labels);
}

std::string attribute_label(const Attribute& attribute) {
  return std::visit(
      [](const auto& value) {
        if constexpr (requires { value.name(); }) {
          return value.name();
        } else {
          return text(value);
        }
      },
      attribute);
}

}  // namespace

std::string to_string(const Graph& graph) {
  std::string out = text("function ", in_quotes(graph.name), "\n");
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    out += text("  %", id, " = ", node.name());
    if (node.kind == NodeKind::kOp) {
      out += text("(", value_labels(node.inputs), ")");
    } else if (const auto identity = node.outputs[0].identity()) {
      out += " " + in_quotes(*identity);
    }
    for (const auto& [name, value] : node.attributes) {
      out += text(" ", name, "=", attribute_label(value));
    }
    std::vector<std::string> specs;
    specs.reserve(node.outputs.size());
    for (const TensorSpec& spec : node.outputs) {
      specs.push_back(to_string(spec));
    }
    out += text(node.backend ? " on " + *node.backend : "", " : ", join(specs), "\n");
  }
  for (const Graph::Update& update : graph.updates) {
    out += text("  update ", value_label(update.state), " = ", value_label(update.value), "\n");
  }
  return out + text("  return ", value_labels(graph.outputs), "\n");
}

}  // namespace packlane
