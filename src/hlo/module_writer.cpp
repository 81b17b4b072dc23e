#include "hlo/module_writer.h"

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/text.h"
#include "hlo/converters.h"
#include "hlo/cuda_converters.h"
#include "hlo/dispatch.h"
#include "kernels/cuda_abi.h"
#include "kernels/objects.h"
#include "passes/cuda_support.h"
#include "passes/packed_operands.h"
#include "passes/tuned_support.h"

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

}  // namespace

ModuleWriter::ModuleWriter(const EmitOptions& options, std::optional<std::string> target,
                           std::string instruction_set)
    : options_(options),
      target_(std::move(target)),
      instruction_set_(std::move(instruction_set)),
      types_(options.encodings_on_types),
      table_(options, types_) {}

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

std::string ModuleWriter::link_object(const std::string& name) {
  const std::optional<kernels::Object> object = kernels::find_object(instruction_set_, name);
  if (!object) {
    fail("this build of Packlane has no ", name, " kernels for ", in_quotes(instruction_set_));
  }
  const std::string path = text("kernels/", name, is_for_cuda() ? ".ptx" : ".o");
  return module_.kernel_objects.emplace(path, object->bytes).first->first;
}

bool ModuleWriter::is_for_cuda() const {
  return instruction_set_ == kernels::cuda::kInstructionSet;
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
  TensorSpecs specs;
  for (const SsaValue& result : results) {
    specs.push_back(result.spec);
  }
  const std::string types = types_.types_of(specs);
  context.emit(results.empty() ? "return" : text("return ", mlir_operands(results), " : ", types),
               {});
  return text("  func.func ", head, "(", join(signature.declarations), ") -> (", types, ") {\n",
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
  return add_argument(signature, spec, text(" {packlane.parameter = ", mlir_string(*key), "}"));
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
  for (NodeId id = 0; id < graph.nodes.size(); ++id) {
    const Node& node = graph.nodes[id];
    const TensorSpec& spec = node.outputs[0];
    has_64_bit_values_ = has_64_bit_values_ || size_of(spec.dtype) == 8;
    if (node.kind == NodeKind::kInput) {
      values[id] = {add_argument(signature, spec, table_.add_input(spec))};
    } else if (node.kind == NodeKind::kWeight) {
      values[id] = {write_weight(context, node, signature, entry)};
    } else if (node.kind == NodeKind::kState) {
      values[id] = context.emit(text("util.global.load ", global_symbol(table_.add_state(spec)),
                                     " : ", types_.type_of(spec)),
                                {spec});
    } else {
      const bool names_tensor = entry != nullptr && !node.inputs.empty();
      const std::string place =
          names_tensor ? text(node.name(), " of ", in_quotes(origin_name(graph, node.inputs[0])))
                       : text(node.name());
      values[id] = within(place, [&] { return write_op(context, node, fetch(node.inputs)); });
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
    context.emit(text("util.global.store ", value.name, ", ", global_symbol(name), " : ",
                      types_.type_of(state)),
                 {});
  }
  return function_text(head, signature, context, fetch(graph.outputs));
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
  if (node.op->decompose != nullptr && (converter == nullptr || reads_packed)) {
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
  const std::string decomposition = symbol_for(
      text(stem, attributes, type, node.backend == kTunedBackend), stem,
      [&](const std::string& name) { return write_decomposition(name, node, operands); });
  return context.emit(text("stablehlo.composite ", mlir_string(stem), " ", mlir_operands(operands),
                           " {composite_attributes = ", attributes, ", decomposition = @",
                           decomposition, "} : ", type),
                      node.outputs);
}

std::string ModuleWriter::write_decomposition(const std::string& name, const Node& node,
                                              const SsaValues& operands) {
  const std::string head = "private @" + name;
  if (node.backend != kTunedBackend) {
    return write_graph(head, legalised(trace_decomposition(node, operands)), nullptr);
  }
  if (is_for_cuda() && has_cuda_kernels_inside(node)) {
    return write_graph(head, with_cuda_kernels(legalised(trace_decomposition(node, operands))),
                       nullptr);
  }
  ConversionContext context(*this);
  Signature signature;
  for (const SsaValue& operand : operands) {
    add_argument(signature, anonymous(operand.spec));
  }
  const auto convert = is_for_cuda() ? convert_cuda : convert_tuned;
  return function_text(head, signature, context, convert(context, node, signature.arguments));
}

void ModuleWriter::add_entry_point(const Graph& graph) {
  if (graph.name.empty() ||
      std::ranges::count(module_.entry_points, graph.name, &EntryPoint::name) > 0) {
    fail("each function needs a name of its own; got ", in_quotes(graph.name));
  }
  const Graph legal = legalised(graph);
  EntryPoint entry = {graph.name};
  for (const Node& node : legal.nodes) {
    if (node.kind == NodeKind::kInput) {
      entry.inputs.push_back(node.outputs[0]);
    }
  }
  for (const Value output : legal.outputs) {
    entry.outputs.push_back(legal.spec(output));
  }
  entry_points_ += write_graph("@" + mlir_name(graph.name), legal, &entry);
  module_.entry_points.push_back(std::move(entry));
}

StableHloModule ModuleWriter::finish() && {
  std::vector<std::string> attributes = table_.module_attributes();
  const bool is_tuned = !module_.kernel_objects.empty() && !is_for_cuda();
  module_.text =
      text("module @model attributes {\n", join(attributes, ",\n"), "\n} {\n", table_.globals(),
           is_tuned ? kWorkerCountDefinition : "", entry_points_, definitions_, "}\n");
  module_.parameters = table_.parameters();
  module_.tensors = table_.tensors();
  // Hoisting would keep decoded or reordered copies of weights for as long as the module lives.
  module_.iree_flags = {"--iree-input-type=stablehlo", "--iree-opt-const-expr-hoisting=false",
                        "--iree-opt-const-eval=false"};
  if (has_64_bit_values_) {
    // IREE would narrow them, and so misread arguments and the archive.
    module_.iree_flags.emplace_back("--iree-input-demote-f64-to-f32=false");
    module_.iree_flags.emplace_back("--iree-input-demote-i64-to-i32=false");
  }
  if (is_tuned) {
    // The power of two above kMaxScratchBytes.
    module_.iree_flags.emplace_back("--iree-llvmcpu-stack-allocation-limit=64kib");
  }
  return std::move(module_);
}

StableHloModule emit_module(const std::vector<ResolvedComputeGraph>& functions,
                            const EmitOptions& options) {
  ModuleWriter writer(options, functions.empty() ? std::nullopt : functions[0].target(),
                      functions.empty() ? "" : functions[0].instruction_set());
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
