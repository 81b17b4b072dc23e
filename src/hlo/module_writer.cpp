#include "hlo/module_writer.h"

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/text.h"
#include "hlo/converters.h"
#include "hlo/shardy.h"
#include "passes/packed_operands.h"
#include "passes/sharding.h"

namespace packlane {
namespace {

/// The op's attributes, and the layout of each packed operand.
std::string composite_attributes(const Node& node, const SsaValues& operands) {
  std::vector<std::string> entries;
  for (const auto& [name, value] : node.attributes) {
    entries.push_back(text(mlir_name(name), " = ", mlir_attribute(value)));
  }
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].spec.is_packed()) {
      entries.push_back(text("operand", i, " = ", mlir_dictionary(layout_facts(operands[i].spec))));
    }
  }
  return "{" + join(entries) + "}";
}

/// One decomposition serves every layer, so it must not know which weights it was first given.
TensorSpec anonymous(const TensorSpec& spec) {
  return TensorSpec{spec.shape, spec.dtype}
      .with_tensor_encoding(spec.is_packed() ? spec.tensor_encoding() : std::nullopt)
      .with_block_order(spec.is_packed() ? spec.block_order() : std::nullopt);
}

Graph trace_decomposition(const Node& node, const SsaValues& operands) {
  Trace trace(std::string(node.op->name));
  Tensors inputs;
  for (const SsaValue& operand : operands) {
    inputs.push_back(trace.input(anonymous(operand.spec)));
  }
  return build_graph(trace.finish(node.op->decompose(inputs, node.attributes)));
}

/// Whatever passes have or have not run, the text must mean what the graph means.
Graph legalised(Graph graph) {
  PackedOperandsPass().run(graph);
  graph.prune();
  return graph;
}

EmitOptions without_globals(EmitOptions options, const std::optional<std::string>& target) {
  if (options.weights == WeightPlacement::kInline || options.weights == WeightPlacement::kBySize) {
    fail("target ", target.value_or("without a name"),
         " takes weights as arguments, so they cannot be inline");
  }
  options.weights = WeightPlacement::kArguments;
  return options;
}

/// Given an operand that is split too, the partitioner might move the weight instead.
void replicate_beside_split_weights(ConversionContext& context, const Graph& graph,
                                    const Node& node, SsaValues& operands) {
  const bool reads_split_weight = std::ranges::any_of(node.inputs, [&graph](Value input) {
    return graph.nodes[input.node].kind == NodeKind::kWeight &&
           sharding_of(graph.spec(input)).value_or(Sharding{}).is_split;
  });
  for (size_t i = 0; i < operands.size() && reads_split_weight; ++i) {
    if (graph.nodes[node.inputs[i].node].kind == NodeKind::kOp) {
      operands[i] = replicated(context, operands[i]);
    }
  }
}

}  // namespace

EntryPoint signature_of(const Graph& graph) {
  EntryPoint entry = {graph.name};
  for (const Node& node : graph.nodes) {
    if (node.kind == NodeKind::kInput) {
      entry.inputs.push_back(node.outputs[0]);
    }
  }
  for (const Value output : graph.outputs) {
    entry.outputs.push_back(graph.spec(output));
  }
  return entry;
}

ModuleWriter::ModuleWriter(const EmitOptions& options, std::optional<std::string> target,
                           std::string instruction_set, const Lowering& lowering)
    : target_(std::move(target)),
      backend_(lowering.backend != nullptr ? *lowering.backend : portable_backend()),
      has_globals_(lowering.has_globals),
      options_(has_globals_ ? options : without_globals(options, target_)),
      instruction_set_(std::move(instruction_set)),
      types_(options.encodings_on_types),
      table_(options_, types_) {}

std::string ModuleWriter::symbol_for(const std::string& key, std::string_view stem,
                                     const std::function<std::string(const std::string&)>& define) {
  const auto [entry, is_new] =
      symbols_.try_emplace(key, mlir_name(text(stem, "_", symbols_.size())));
  if (is_new) {
    const std::string definition = define(entry->second);
    definitions_ += definition;
  }
  return entry->second;
}

SsaValue ModuleWriter::add_argument(Signature& signature, const TensorSpec& spec,
                                    std::string_view attributes) const {
  const std::string name = text("%arg", signature.arguments.size());
  signature.declarations.push_back(text(name, ": ", types_.type_of(spec), attributes));
  return signature.arguments.emplace_back(SsaValue{name, spec});
}

std::string ModuleWriter::function_text(std::string_view head, const Signature& signature,
                                        ConversionContext& context,
                                        const SsaValues& results) const {
  const std::string types = types_.types_of(specs_of(results));
  context.emit(results.empty() ? "return" : text("return ", mlir_operands(results), " : ", types),
               {});
  std::vector<std::string> declarations = signature.declarations;
  std::ranges::copy(signature.state_declarations, std::back_inserter(declarations));
  return text("  func.func ", head, "(", join(declarations), ") -> (", types, ") {\n",
              context.body(), "  }\n");
}

SsaValue ModuleWriter::write_weight(ConversionContext& context, const Node& node,
                                    Signature& signature, EntryPoint* entry) {
  const TensorSpec& spec = node.outputs[0];
  // A decomposition stands alone, so what it captures, such as a codebook, is always inline.
  const std::optional<std::string> key = entry != nullptr ? table_.add_weight(node) : std::nullopt;
  if (!key) {
    const TensorSpec shown = spec.is_packed() ? spec : anonymous(spec);
    return context.emit(text("stablehlo.constant ", table_.literal(node)), {shown})[0];
  }
  if (options_.weights != WeightPlacement::kArguments) {
    return context.emit(text("util.global.load ", global_symbol(*key), " : ", types_.type_of(spec)),
                        {spec})[0];
  }
  entry->weight_arguments.push_back(*key);
  return add_argument(
      signature, spec,
      text(" {packlane.parameter = ", mlir_string(*key), sharding_entry(spec), "}"));
}

SsaValue ModuleWriter::write_state(ConversionContext& context, const TensorSpec& spec,
                                   Signature& signature, EntryPoint& entry) {
  const std::string name = table_.add_state(spec, has_globals_);
  const std::string type = types_.type_of(spec);
  if (has_globals_) {
    return context.emit(text("util.global.load ", global_symbol(name), " : ", type), {spec})[0];
  }
  const size_t index = entry.state_arguments.size();
  entry.state_arguments.push_back(name);
  // The alias is how XLA learns that it may write the result over the argument.
  signature.state_declarations.push_back(
      text("%state", index, ": ", type, " {packlane.state = ", mlir_string(name),
           ", tf.aliasing_output = ", entry.outputs.size() + index, " : i32", sharding_entry(spec),
           "}"));
  return {text("%state", index), spec};
}

std::string ModuleWriter::write_graph(std::string_view head, const Graph& graph,
                                      EntryPoint* entry) {
  ConversionContext context(*this);
  Signature signature;
  std::vector<SsaValues> values(graph.nodes.size());
  const auto fetch = [&values](const std::vector<Value>& wanted) {
    SsaValues found;
    for (const Value value : wanted) {
      found.push_back(values[value.node].at(value.result));
    }
    return found;
  };
  std::map<NodeId, SsaValue> final_states;
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const TensorSpec& spec = node.outputs[0];
    devices_ = std::max(devices_, sharding_of(spec).value_or(Sharding{}).devices);
    has_64_bit_values_ = has_64_bit_values_ || size_of(spec.dtype) == 8;
    if (node.kind == NodeKind::kInput) {
      values[id] = {add_argument(signature, spec, table_.add_input(spec))};
    } else if (node.kind == NodeKind::kWeight) {
      values[id] = {write_weight(context, node, signature, entry)};
    } else if (node.kind == NodeKind::kState) {
      if (entry == nullptr) {
        fail("a decomposition cannot have a state");
      }
      values[id] = {write_state(context, spec, signature, *entry)};
      final_states[id] = values[id][0];
    } else {
      const bool names_tensor = entry != nullptr && !node.inputs.empty();
      const std::string place =
          names_tensor ? text(node.name(), " of ", in_quotes(origin_name(graph, node.inputs[0])))
                       : text(node.name());
      SsaValues operands = fetch(node.inputs);
      replicate_beside_split_weights(context, graph, node, operands);
      values[id] = within(place, [&] { return write_op(context, node, operands); });
    }
  }
  for (const Graph::Update& update : graph.updates) {
    const SsaValue value = fetch({update.value})[0];
    const TensorSpec& state = graph.spec(update.state);
    const std::string name = state.identity().value_or("");
    if (to_string(anonymous(value.spec)) != to_string(anonymous(state))) {
      fail("state ", in_quotes(name), " is ", to_string(state), " and cannot take ",
           to_string(value.spec));
    }
    final_states[update.state.node] = value;
    if (has_globals_) {
      context.emit(text("util.global.store ", value.name, ", ", global_symbol(name), " : ",
                        types_.type_of(state)),
                   {});
    }
  }
  SsaValues results = fetch(graph.outputs);
  if (!has_globals_ && entry != nullptr) {
    for (SsaValue& output : results) {
      output = devices_ > 1 ? replicated(context, output) : output;
    }
    for (const auto& [id, state] : final_states) {
      results.push_back(state);
    }
  }
  return function_text(head, signature, context, results);
}

SsaValues ModuleWriter::write_op(ConversionContext& context, const Node& node,
                                 const SsaValues& operands) {
  bool reads_packed = false;
  for (size_t i = 0; i < operands.size(); ++i) {
    context.emit_encoding_annotation(operands[i].spec, "operand", i);
    reads_packed = reads_packed || operands[i].spec.is_packed();
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    context.emit_encoding_annotation(node.outputs[i], "result", i);
  }
  if (const auto own = options_.converters.find(node.name()); own != options_.converters.end()) {
    return own->second(context, node, operands);
  }
  const Converter* converter = find_converter(node.name());
  if ((node.op->decompose != nullptr && (converter == nullptr || reads_packed)) ||
      (backend_.fallback != nullptr && backend_.kernel_for(node, specs_of(operands)) != nullptr)) {
    return write_composite(context, node, operands);
  }
  if (converter == nullptr) {
    fail("the op cannot be lowered: it has neither a decomposition nor a converter");
  }
  return (*converter)(context, node, operands);
}

SsaValues ModuleWriter::write_composite(ConversionContext& context, const Node& node,
                                        const SsaValues& operands) {
  const std::string attributes = composite_attributes(node, operands);
  const std::string type = context.function_type(operands, node.outputs);
  const std::string stem = text("packlane.", node.name());
  const Kernel* kernel = backend_.kernel_for(node, specs_of(operands));
  const std::string decomposition = symbol_for(
      text(stem, attributes, type, kernel != nullptr), stem,
      [&](const std::string& name) { return write_decomposition(name, node, operands, kernel); });
  return context.emit(text("stablehlo.composite ", mlir_string(stem), " ", mlir_operands(operands),
                           " {composite_attributes = ", attributes, ", decomposition = @",
                           decomposition, "} : ", type),
                      node.outputs);
}

std::string ModuleWriter::write_decomposition(const std::string& name, const Node& node,
                                              const SsaValues& operands, const Kernel* kernel) {
  const std::string head = "private @" + name;
  if (kernel == nullptr || kernel->emit == nullptr) {
    return write_graph(head, legalised(trace_decomposition(node, operands)), nullptr);
  }
  ConversionContext context(*this);
  Signature signature;
  for (const SsaValue& operand : operands) {
    add_argument(signature, anonymous(operand.spec));
  }
  return function_text(head, signature, context, kernel->emit(context, node, signature.arguments));
}

void ModuleWriter::add_entry_point(const Graph& graph) {
  if (graph.name.empty() ||
      std::ranges::count(module_.entry_points, graph.name, &EntryPoint::name) > 0) {
    fail("each function needs a name of its own; got ", in_quotes(graph.name));
  }
  const Graph legal = legalised(graph);
  EntryPoint entry = signature_of(legal);
  entry_points_ += write_graph("@" + mlir_name(graph.name), legal, &entry);
  module_.entry_points.push_back(std::move(entry));
}

std::vector<std::string> ModuleWriter::iree_flags() const {
  // Hoisting would keep decoded or reordered copies of weights for as long as the module lives.
  std::vector<std::string> flags = {"--iree-input-type=stablehlo",
                                    "--iree-opt-const-expr-hoisting=false",
                                    "--iree-opt-const-eval=false"};
  if (has_64_bit_values_) {
    // IREE would narrow them, and so misread arguments and the archive.
    flags.emplace_back("--iree-input-demote-f64-to-f32=false");
    flags.emplace_back("--iree-input-demote-i64-to-i32=false");
  }
  if (!kernel_flag_.empty()) {
    flags.push_back(kernel_flag_);
  }
  return flags;
}

StableHloModule ModuleWriter::finish() && {
  std::vector<std::string> attributes = table_.module_attributes();
  if (devices_ > 1) {
    attributes.push_back(text("  mhlo.num_partitions = ", devices_, " : i32"));
  }
  module_.text = text("module @model attributes {\n", join(attributes, ",\n"), "\n} {\n",
                      table_.globals(), devices_ > 1 ? mesh_definition(devices_) : "", preamble_,
                      entry_points_, definitions_, "}\n");
  module_.parameters = table_.parameters();
  module_.tensors = table_.tensors();
  module_.iree_flags = iree_flags();
  return std::move(module_);
}

StableHloModule emit_module(const std::vector<ResolvedComputeGraph>& functions,
                            const EmitOptions& options) {
  ModuleWriter writer(options, functions.empty() ? std::nullopt : functions[0].target(),
                      functions.empty() ? "" : functions[0].instruction_set(),
                      functions.empty() ? Lowering{} : functions[0].lowering());
  for (const ResolvedComputeGraph& function : functions) {
    if (function.target() != writer.target()) {
      fail("the functions of a module must be resolved for the same target");
    }
    writer.add_entry_point(function.graph());
  }
  return std::move(writer).finish();
}

void write_module_text(const StableHloModule& module, const std::string& folder) {
  create_folder(module.kernel_objects.empty() ? folder : folder + "/kernels");
  for (const auto& [path, bytes] : module.kernel_objects) {
    write_file(text(folder, "/", path), bytes);
  }
  write_file(folder + "/model.mlir", module.text);
}

void write_module(const StableHloModule& module, const std::string& folder,
                  const ProgressCallback& progress) {
  create_folder(folder);
  write_archive(folder + "/model.irpa", module.parameters, progress);
  write_module_text(module, folder);
}

}  // namespace packlane
