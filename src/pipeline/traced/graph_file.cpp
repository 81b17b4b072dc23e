#include "pipeline/traced/graph_file.h"

#include <bit>
#include <set>

#include "irpa/layout_facts.h"
#include "pipeline/traced/known_ops.h"
#include "runtime/manifest/json_field.h"
#include "tensor/arrays.h"

namespace packlane {
namespace {

Json encoding_to_json(const TensorEncoding& encoding) {
  Json fields = Json::array();
  for (const auto [bytes, unit] : encoding.fields()) {
    fields.push_back(Json::array({bytes, unit}));
  }
  return {{"kind", encoding.kind()},
          {"name", encoding.opaque_name()},
          {"elements", encoding.block_elements()},
          {"bits", encoding.bits()},
          {"fields", fields}};
}

TensorEncoding encoding_from_json(const Json& json) {
  const std::string kind = json.at("kind");
  const int64_t elements = json.at("elements");
  const int64_t bits = json.at("bits");
  std::vector<BlockField> fields;
  for (const Json& field : json.at("fields")) {
    fields.push_back({field.at(0), field.at(1)});
  }
  if (kind == "Dense") {
    return TensorEncoding::dense(bits / 8);
  }
  if (kind == "Opaque") {
    return TensorEncoding::opaque(json.at("name"), fields.at(0).bytes);
  }
  if (kind.starts_with("TurboQuant")) {
    return kind.ends_with("Qjl") ? TensorEncoding::turbo_quant_polar_qjl(bits, elements)
                                 : TensorEncoding::turbo_quant_polar(bits, elements);
  }
  return kind == "TernaryPacked" ? TensorEncoding::ternary_packed()
                                 : TensorEncoding::blocks(kind, elements, bits, fields);
}

Json spec_to_json(const TensorSpec& spec) {
  Json json = {{"shape", spec.shape}, {"dtype", name_of(spec.dtype)}};
  if (const auto name = spec.identity()) {
    json["name"] = *name;
  }
  if (const auto encoding = spec.tensor_encoding()) {
    json["encoding"] = encoding_to_json(*encoding);
  }
  if (const auto order = spec.block_order()) {
    json["order"] = order->name();
  }
  json["decisions"] = Json::object();
  for (const auto& [key, reason] : decision_facts(spec)) {
    json["decisions"][key] = std::get<std::string>(reason);
  }
  return json;
}

TensorSpec spec_from_json(const Json& json) {
  TensorSpec spec = {json.at("shape").get<Shape>(),
                     dtype_attribute({{"dtype", json.at("dtype").get<std::string>()}})};
  if (json.contains("name")) {
    spec = spec.with_identity(json.at("name").get<std::string>());
  }
  if (json.contains("encoding")) {
    spec = spec.with_tensor_encoding(encoding_from_json(json.at("encoding")));
  }
  if (json.contains("order")) {
    spec = spec.with_block_order(BlockOrder::parse(json.at("order").get<std::string>()));
  }
  for (const auto& entry : json.at("decisions").items()) {
    spec.metadata[text(kDecisionPrefix, entry.key())] = entry.value().get<std::string>();
  }
  return spec;
}

Json attribute_to_json(const Attribute& attribute) {
  return std::visit(
      []<class T>(const T& value) -> Json {
        if constexpr (std::is_same_v<T, double>) {
          // JSON has no infinities.
          return {{"f64_bits", std::bit_cast<uint64_t>(value)}};
        } else if constexpr (std::is_same_v<T, TensorEncoding>) {
          return {{"encoding", encoding_to_json(value)}};
        } else if constexpr (requires { value.name(); }) {
          return {{std::is_same_v<T, Body> ? "op" : "order", value.name()}};
        } else {
          return value;
        }
      },
      attribute);
}

const Op& op_from_json(const Json& json) {
  const std::string name = json.at("op");
  const Op* op = find_program_op(name);
  if (op == nullptr) {
    fail("the op ", in_quotes(name), " is defined outside Packlane, and has no decomposition");
  }
  return *op;
}

Attribute attribute_from_json(const Json& json) {
  if (json.is_number()) {
    return json.get<int64_t>();
  }
  if (!json.is_object()) {
    return json.is_string() ? Attribute(json.get<std::string>()) : json.get<Shape>();
  }
  if (json.contains("f64_bits")) {
    return std::bit_cast<double>(json.at("f64_bits").get<uint64_t>());
  }
  if (json.contains("order")) {
    return BlockOrder::parse(json.at("order").get<std::string>());
  }
  return json.contains("op") ? Attribute(Body{&op_from_json(json)})
                             : encoding_from_json(json.at("encoding"));
}

Json values_to_json(const std::vector<Value>& values) {
  Json json = Json::array();
  for (const Value value : values) {
    json.push_back(Json::array({value.node, value.result}));
  }
  return json;
}

std::vector<Value> values_from_json(const Json& json) {
  std::vector<Value> values;
  for (const Json& value : json) {
    values.push_back({value.at(0), value.at(1)});
  }
  return values;
}

Json node_to_json(const Node& node, const std::set<std::string>& archived) {
  if (node.kind == NodeKind::kOp) {
    Json attributes = Json::object();
    for (const auto& [name, value] : node.attributes) {
      attributes[name] = attribute_to_json(value);
    }
    return {
        {"op", node.name()}, {"operands", values_to_json(node.inputs)}, {"attributes", attributes}};
  }
  const TensorSpec& spec = node.outputs[0];
  Json json = {{"source", node.name()}, {"spec", spec_to_json(spec)}};
  if (node.data && !archived.contains(spec.identity().value_or(""))) {
    const Tensor stored(node.data->reordered(spec.stored_order()));
    const std::span<const uint8_t> bytes = elements<uint8_t>(stored);
    json["bytes"] = std::vector(bytes.begin(), bytes.end());
  }
  return json;
}

void add_node_from_json(Graph& graph, const Json& json,
                        const std::map<std::string, SharedBytes>& archive) {
  if (json.contains("op")) {
    Attributes attributes;
    for (const auto& entry : json.at("attributes").items()) {
      attributes.emplace(entry.key(), attribute_from_json(entry.value()));
    }
    graph.add(op_from_json(json), values_from_json(json.at("operands")), attributes);
    return;
  }
  const TensorSpec spec = spec_from_json(json.at("spec"));
  Node node = {json.at("source") == "input" ? NodeKind::kInput : NodeKind::kState, {spec}};
  if (json.at("source") == "weight") {
    const SharedBytes bytes = json.contains("bytes")
                                  ? SharedBytes::own(json.at("bytes").get<std::vector<uint8_t>>())
                                  : archive.at(spec.identity().value_or(""));
    node.kind = NodeKind::kWeight;
    node.data.emplace(spec.shape, spec.stored_encoding(), bytes, spec.stored_order(), spec.dtype);
  }
  graph.nodes.push_back(std::move(node));
}

Graph graph_from_json(const Json& json, const std::map<std::string, SharedBytes>& archive) {
  Graph graph = {json.at("name")};
  for (const Json& node : json.at("nodes")) {
    add_node_from_json(graph, node, archive);
  }
  graph.outputs = values_from_json(json.at("outputs"));
  for (const Json& update : json.at("updates")) {
    const std::vector<Value> pair = values_from_json(update);
    graph.updates.push_back({pair.at(0), pair.at(1)});
  }
  return graph;
}

}  // namespace

std::string graphs_to_json(const std::vector<ResolvedComputeGraph>& functions,
                           const StableHloModule& module) {
  std::set<std::string> archived;
  for (const ExternalParameterRef& parameter : module.parameters) {
    archived.insert(parameter.key);
  }
  Json all = Json::array();
  for (const ResolvedComputeGraph& function : functions) {
    const Graph graph = with_program_ops(function.graph());
    Json json = {{"name", graph.name}, {"outputs", values_to_json(graph.outputs)}};
    json["nodes"] = json["updates"] = Json::array();
    for (const Node& node : graph.nodes) {
      json["nodes"].push_back(node_to_json(node, archived));
    }
    for (const Graph::Update& update : graph.updates) {
      json["updates"].push_back(values_to_json({update.state, update.value}));
    }
    all.push_back(std::move(json));
  }
  try {
    return all.dump();
  } catch (const Json::type_error&) {
    fail("the names in a program's bundle must be UTF-8 text");
  }
}

std::vector<Graph> graphs_from_json(std::string_view contents,
                                    const std::map<std::string, SharedBytes>& archive) {
  std::vector<Graph> graphs;
  try {
    for (const Json& json : parse_json(contents)) {
      graphs.push_back(graph_from_json(json, archive));
    }
  } catch (const Json::exception& error) {
    fail("is damaged: ", in_quotes(error.what()));
  } catch (const std::out_of_range&) {
    fail("is damaged: it names a value or a weight that does not exist");
  }
  return graphs;
}

}  // namespace packlane
