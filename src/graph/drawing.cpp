// Ops form one column. What an op reads from outside the picture stands to its left, and a value
// that skips an op passes on the right.
#include "graph/drawing.h"

#include <algorithm>
#include <map>

#include "base/text.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

constexpr int64_t kLine = 30;
constexpr int64_t kSourceLeft = 16;
constexpr int64_t kSourceWidth = 220;
constexpr int64_t kOpLeft = 530;
constexpr int64_t kOpWidth = 170;
constexpr int64_t kPictureWidth = 900;

std::string svg_label(int64_t x, int64_t y, std::string_view style, std::string_view label) {
  std::string escaped;
  for (const char letter : label) {
    const bool is_plain =
        letter >= ' ' && letter <= '~' && letter != '<' && letter != '&' && letter != '>';
    escaped +=
        is_plain ? std::string(1, letter) : text("&#", letter >= ' ' ? int{letter} : int{'?'}, ";");
  }
  return text("<text x='", x, "' y='", y, "' class='", style, "'>", escaped, "</text>\n");
}

std::string svg_box(int64_t x, int64_t y, int64_t width, int64_t height, std::string_view style,
                    std::string_view label) {
  return text("<rect x='", x, "' y='", y, "' width='", width, "' height='", height,
              "' rx='5' class='", style, "'/>\n",
              svg_label(x + width / 2, y + height / 2 + 4, "middle", label));
}

template <class... Parts>
std::string svg_arrow(const Parts&... path) {
  return text("<path class='edge' d='", join(std::vector<std::string>{text(path)...}, " "),
              "'/>\n");
}

std::string edge_label(const TensorSpec& spec) {
  const std::string storage = spec.tensor_encoding() ? storage_name(spec) : text(spec.dtype);
  const auto order = spec.block_order();
  return text(storage, order ? " " + order->name() : "", " ", spec.shape);
}

std::vector<NodeId> ops_to_draw(const Graph& graph, std::string_view prefix) {
  std::vector<NodeId> readers;
  for (const Edge& edge : graph.edges()) {
    if (edge.spec.identity().value_or("").starts_with(prefix)) {
      readers.push_back(edge.consumer);
    }
  }
  if (readers.empty()) {
    fail("no op reads a tensor whose name starts with ", in_quotes(prefix));
  }
  std::vector<NodeId> ops;
  for (NodeId id = readers.front(); id <= readers.back(); ++id) {
    // The rotary tables, which all layers share, read nothing that is drawn and are left out.
    const bool is_connected = std::ranges::any_of(graph.nodes[id].inputs, [&ops](Value input) {
      return std::ranges::binary_search(ops, input.node);
    });
    if (is_connected || std::ranges::binary_search(readers, id)) {
      ops.push_back(id);
    }
  }
  return ops;
}

}  // namespace

std::string draw_graph(const Graph& graph, std::string_view prefix) {
  std::string body;
  std::map<NodeId, int64_t> bottoms;
  int64_t top = 16;
  for (const NodeId id : ops_to_draw(graph, prefix)) {
    const Node& node = graph.nodes[id];
    std::vector<Value> inside;
    std::vector<Value> outside;
    for (const Value input : node.inputs) {
      (bottoms.contains(input.node) ? inside : outside).push_back(input);
    }
    const int64_t above = bottoms.empty() ? top : bottoms.rbegin()->second;
    top = above + (bottoms.empty() ? 0 : 26 + 16 * std::ssize(inside));
    int64_t label_line = above + 6;
    for (const Value input : inside) {
      const int64_t from = bottoms.at(input.node);
      const std::string label = edge_label(graph.spec(input));
      const int64_t right = kOpLeft + kOpWidth;
      if (from == above) {
        label_line += 16;
        body += svg_arrow("M", kOpLeft + 30, from, "V", top) +
                svg_label(kOpLeft + 38, label_line, "start", label);
      } else {
        body += svg_arrow("M", right, from - 10, "h 30 V", top + 12, "H", right) +
                svg_label(right + 36, (from + top) / 2, "start", label);
      }
    }
    int64_t line = top;
    for (const Value input : outside) {
      const TensorSpec& spec = graph.spec(input);
      const Node& source = graph.nodes[input.node];
      const int64_t right = kSourceLeft + kSourceWidth;
      body += svg_box(kSourceLeft, line + 3, kSourceWidth, kLine - 6,
                      spec.is_packed() ? "packed" : "plain",
                      spec.identity().value_or(text("from ", source.name())));
      body += svg_arrow("M", right, line + kLine / 2 + 4, "H", kOpLeft) +
              svg_label(right + 8, line + kLine / 2, "start", edge_label(spec));
      line += kLine;
    }
    const int64_t height = std::max(line - top, kLine);
    body += svg_box(kOpLeft, top, kOpWidth, height, "op",
                    text(node.name(), node.backend ? " (" + *node.backend + ")" : ""));
    bottoms[id] = top + height;
  }
  return text(
      "<svg xmlns='http://www.w3.org/2000/svg' width='", kPictureWidth, "' height='",
      bottoms.rbegin()->second + 16, "' font-family='sans-serif' font-size='12'>\n",
      "<style>rect{stroke:#456} .op{fill:#dbe9f8} .packed{fill:#fbe7c6} .plain{fill:#eee}"
      " .middle{text-anchor:middle} .edge{fill:none;stroke:#456;marker-end:url(#tip)}</style>\n"
      "<marker id='tip' markerWidth='8' markerHeight='8' refX='8' refY='4' orient='auto'>"
      "<path d='M0 0 L8 4 L0 8' fill='#456'/></marker>\n"
      "<rect width='100%' height='100%' fill='white' style='stroke:none'/>\n",
      body, "</svg>\n");
}

}  // namespace packlane
