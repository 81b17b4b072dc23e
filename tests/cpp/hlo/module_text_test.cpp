// What the text of a module says about its tensors.
#include "comparison.h"
#include "graph_queries.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"

namespace packlane::testing {
namespace {

using In = const Tensors&;

Tensor q8_weight(uint32_t seed = 60) {
  return RandomTensors(seed).weight(find_format("Q8_0"), {5, 96});
}

Graph product_with(const Tensor& weight, const std::string& name = "main") {
  return graph_of({full({2, weight.size(1)}, 1)}, [&](In x) { return linear(x[0], weight); }, name);
}

/// What follows `"name" = ` on its line.
std::string entry_of(const std::string& text, const std::string& name) {
  const std::string key = "    \"" + name + "\" = ";
  CHECK(text.find(key) != std::string::npos);
  const size_t start = text.find(key) + key.size();
  return text.substr(start, text.find('}', start) + 1 - start);
}

TEST(layouts_state_the_structure_of_each_tensor) {
  RandomTensors random(61);
  const Tensor tiled = in_order(q8_weight(), BlockOrder::row_tiles(8)).named("tiled");
  const Tensor turned =
      in_order(random.weight(find_format("Q4_K"), {5, 768}), BlockOrder::input_block_major());
  const Tensor half = random.weight(find_format("F16"), {2, 3}).named("half");
  Trace trace("main");
  const auto carried = [&trace](const std::string& name, const TensorEncoding& encoding) {
    return trace.input(TensorSpec{{2, 64}}.with_identity(name).with_tensor_encoding(encoding));
  };
  const Tensors outputs = {tiled, turned.named("turned"), half,
                           carried("ternary", TensorEncoding::ternary_packed()),
                           carried("opaque", TensorEncoding::opaque("mine", 7))};
  const StableHloModule module = module_of(build_graph(trace.finish(outputs)));

  CHECK_EQ(entry_of(module.text, "tiled"),
           R"({kind = "Q8_0", block_elems = 32, block_bytes = 34, bits = 8, )"
           R"(block_order = "ROW_TILES_8", shape = [5, 96], strides = [24, 8], dtype = "f32", )"
           R"(tile_rows = 8, field_bytes = [2, 32], field_units = [2, 4]})");
  CHECK_EQ(
      entry_of(module.text, "turned"),
      R"({kind = "Q4_K", block_elems = 256, block_bytes = 144, bits = 4, )"
      R"(block_order = "INPUT_BLOCK_MAJOR", shape = [5, 768], strides = [1, 5], dtype = "f32"})");
  CHECK_EQ(entry_of(module.text, "half"),
           R"({kind = "Dense", block_elems = 1, block_bytes = 2, bits = 16, shape = [2, 3], )"
           R"(strides = [3, 1], dtype = "f16"})");
  CHECK_EQ(entry_of(module.text, "ternary"),
           R"({kind = "TernaryPacked", block_elems = 4, block_bytes = 1, bits = 2, )"
           R"(shape = [2, 64], strides = [16, 1], dtype = "f32", trailer_bytes = 4})");
  CHECK_EQ(entry_of(module.text, "opaque"),
           R"({kind = "Opaque", block_elems = 0, block_bytes = 7, bits = 0, shape = [2, 64], )"
           R"(strides = [1, 1], dtype = "f32", name = "mine"})");
  CHECK_EQ(occurrences(parsed_by_iree(module), "skainet.tensor_layouts = {half = {bits = 16"), 1);
}

TEST(decisions_on_a_spec_reach_the_module) {
  const Tensor weight = q8_weight().named("w");
  TensorSpec spec = weight.spec();
  spec.metadata["decision.placement"] = std::string("mapped");
  spec.metadata["private"] = std::string("secret");
  const std::string text = module_of(product_with(weight.with_spec(spec))).text;
  CHECK_EQ(entry_of(text.substr(text.find("packlane.decisions")), "w"),
           R"({placement = "mapped"})");
  CHECK_EQ(occurrences(text, "secret"), 0);
}

TEST(hostile_names_stay_text) {
  const Names names = {"quote\" = {}, \"b",
                       "back\\slash\\",
                       "line\nfunc.func @injected()",
                       "return\r// comment",
                       "a::b=c %0 @d } {",
                       "\xc3\xa9\xff",
                       "0",
                       std::string("nul\0x", 5),
                       "main"};
  const Tensor x = RandomTensors(62).floats({1, 96});
  Comparison cases;
  uint32_t seed = 0;
  for (const std::string& name : names) {
    const Tensor weight = q8_weight(++seed).named(name);
    cases.add(name, {x}, [weight](In in) { return linear(in[0], weight); });
  }
  const Target target = TargetOptimizers::find("generic");
  const StableHloModule module = module_of(cases.graph(), target);
  const auto is_plain = [](char letter) {
    return letter == '\n' || (letter >= ' ' && letter <= '~');
  };
  CHECK(std::ranges::all_of(module.text, is_plain));
  CHECK_EQ(occurrences(module.text, "\nfunc.func @injected"), 0);
  CHECK_EQ(occurrences(module.text, R"(    "quote\22 = {}, \22b" = {kind)"), 1);
  CHECK_EQ(occurrences(parsed_by_iree(module), "util.global private"), names.size());
  cases.check(module, target);
}

TEST(one_name_is_one_tensor) {
  const auto resolved = [](const Tensor& weight, const std::string& name) {
    return dag_pipeline_for("generic").run(product_with(weight, name));
  };
  const Tensor weight = q8_weight().named("w");
  CHECK_EQ(emit_module({resolved(weight, "a"), resolved(weight, "b")}).parameters.size(), 1);
  CHECK_THROWS(emit_module({resolved(weight, "a"), resolved(q8_weight(1).named("w"), "b")}),
               "two different tensors are named 'w'");
  CHECK_THROWS(emit_module({resolved(weight, "a"), resolved(weight, "a")}), "a name of its own");
  CHECK_THROWS(emit_module({resolved(weight.named(""), "a")}), "has an empty name");
}

TEST(the_output_does_not_depend_on_where_weights_lie_in_memory) {
  const Target target = TargetOptimizers::find("host");
  const Tensors copies = {q8_weight(), q8_weight(), q8_weight()};
  const auto files = [&](const Tensor& first, const Tensor& second) {
    const Graph graph = graph_of(
        {full({2, 96}, 1)}, [&](In x) { return linear(x[0], first) * linear(tanh(x[0]), second); });
    const check::TempFolder folder;
    write_module(module_of(graph, target), folder.path());
    return Names{contents_of(folder / "model.mlir"), contents_of(folder / "model.irpa")};
  };
  const Names expected = files(copies[0], copies[1]);
  CHECK(files(copies[1], copies[0]) == expected);
  CHECK(files(copies[2], copies[1]) == expected);
}

/// The line after the first one that ends with `ending`.
std::string line_after(const std::string& text, const std::string& ending) {
  CHECK(text.find(ending + "\n") != std::string::npos);
  const size_t start = text.find(ending + "\n") + ending.size() + 1;
  return text.substr(start, text.find('\n', start) - start);
}

TEST(comments_precede_ops_with_encoded_operands_and_results) {
  const Tensor weight = q8_weight().named("w");
  const std::string text = module_of(product_with(weight)).text;
  CHECK_EQ(occurrences(line_after(text, "// tensor_encoding: operand=1 name=w encoding=Q8_0"),
                       R"(stablehlo.composite "packlane.linear")"),
           1);
  CHECK_EQ(occurrences(text, "operand=0 name"), 0);

  const Tensor tiled = in_order(weight, BlockOrder::row_tiles(8));
  const std::string view = module_of(graph_of({}, [&](In) { return slice(tiled, 0, 1, 3); })).text;
  CHECK_EQ(line_after(view, "operand=0 name=w encoding=Q8_0 block_order=ROW_TILES_8"),
           "    // tensor_encoding: result=0 encoding=Q8_0 block_order=ROW_TILES_8");
}

TEST(a_converter_can_annotate_its_own_values) {
  EmitOptions options;
  options.converters["tanh"] = [](ConversionContext& context, const Node& node,
                                  const SsaValues& in) {
    context.emit_encoding_annotation(node.outputs[0]);
    context.emit_encoding_annotation(q8_weight().named("table").spec());
    return SsaValues{context.emit("stablehlo.sine", in, "", node.outputs[0])};
  };
  const Graph graph = graph_of({full({2}, 1)}, [](In x) { return tanh(x[0]); });
  const std::string text = module_of(graph, std::nullopt, options).text;
  CHECK_EQ(occurrences(text, "// tensor_encoding"), 1);
  CHECK_EQ(line_after(text, "// tensor_encoding: result=0 name=table encoding=Q8_0"),
           "    %0 = stablehlo.sine %arg0 : (tensor<2xf32>) -> tensor<2xf32>");
}

TEST(a_composite_states_its_packed_operands_and_layers_share_a_decomposition) {
  const Tensor first = q8_weight(1).named("first");
  const Tensor second = q8_weight(2).named("second");
  const Graph graph = graph_of(
      {full({2, 96}, 1)}, [&](In x) { return linear(x[0], first) * linear(tanh(x[0]), second); });
  const std::string text = module_of(graph, TargetOptimizers::find("generic")).text;
  CHECK_EQ(occurrences(text, R"({operands = "x,weight", operand1 = {kind = "Q8_0", )"
                             R"(block_elems = 32, block_bytes = 34, bits = 8, )"
                             R"(block_order = "FIELD_PLANES_32", shape = [5, 96])"),
           2);
  CHECK_EQ(occurrences(text, "func.func private @packlane.linear"), 1);
}

TEST(functions_of_a_module_share_weights_and_states) {
  const Tensor weight = q8_weight().named("w");
  const Target target = TargetOptimizers::find("generic");
  std::vector<ResolvedComputeGraph> functions;
  for (const int rows : {1, 3}) {
    Trace trace("rows_" + std::to_string(rows));
    const Tensor total = trace.state("total", {{5}});
    const Tensor y = linear(trace.input({{rows, 96}}), weight) + total;
    trace.update(total, reduce_sum(y, {0}));
    functions.push_back(dag_pipeline_for(target).run(build_graph(trace.finish({y}))));
  }
  const StableHloModule module = emit_module(functions);
  CHECK_EQ(occurrences(module.text, "util.global private"), 2);
  CHECK_EQ(occurrences(module.text, "util.global.store"), 2);
  const CompiledModule compiled(module, target);
  for (const int rows : {1, 3}) {
    const Tensor x = RandomTensors(63).floats({rows, 96});
    CHECK_CLOSE(compiled.call("rows_" + std::to_string(rows), {x})[0].to_floats(),
                linear(x, weight).to_floats(), 1e-4);
  }
}

}  // namespace
}  // namespace packlane::testing
