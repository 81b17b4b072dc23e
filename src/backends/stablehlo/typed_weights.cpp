#include "backends/stablehlo/typed_weights.h"

#include <memory>
#include <mutex>

#include "backends/builtin_targets.h"
#include "ops/nn/filters.h"
#include "ops/packed/typed_weight.h"
#include "tensor/arrays.h"
#include "tensor/builtin_ops.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

/// On the first of a weight's tensors: the bytes that it had when it was packed.
constexpr std::string_view kPackedBytesKey = "packed_bytes";

struct TypedForm {
  TensorData source;
  /// With the one role "values" if the weight has no typed form.
  NamedOperands<Tensor> tensors;
};

/// The functions of a module must find the same bytes under each name. So a form is remembered for
/// as long as a graph holds one of its tensors.
std::shared_ptr<const TypedForm> typed_form_of(const TensorData& data) {
  static std::mutex mutex;
  static std::map<std::pair<const std::byte*, std::string>, std::weak_ptr<const TypedForm>> forms;
  const std::scoped_lock lock(mutex);
  std::erase_if(forms, [](const auto& entry) { return entry.second.expired(); });
  std::weak_ptr<const TypedForm>& known =
      forms[{data.bytes().view.data(), to_string(spec_of(data))}];
  std::shared_ptr<const TypedForm> form = known.lock();
  if (form == nullptr) {
    const RecorderScope eager(nullptr);
    std::optional<NamedOperands<Tensor>> tensors = as_typed_tensors(data);
    if (!tensors) {
      tensors.emplace().add("values", narrowest_floats(decode(Tensor(data))));
    }
    known = form = std::make_shared<const TypedForm>(TypedForm{data, *tensors});
  }
  return form;
}

class WeightReplacement {
 public:
  WeightReplacement(Graph& graph, NodeId weight)
      : graph_(graph),
        weight_(weight),
        spec_(graph.nodes[weight].outputs[0]),
        form_(typed_form_of(graph.nodes[weight].data.value())),
        call_(form_->tensors.attributes) {
    for (const std::string& role : form_->tensors.roles()) {
      call_.add(role, add_part(role));
    }
  }

  void run() {
    if (call_.has("values")) {
      const Attributes as_f32 = {{"dtype", as_attribute(DType::kF32)}};
      graph_.replace_uses({weight_}, graph_.add(kCastOp, {call_["values"]}, as_f32));
      return;
    }
    for (NodeId id = weight_ + 1; id < graph_.nodes.size(); ++id) {
      replace_reader(id);
    }
    call_.attributes.emplace("shape", spec_.shape);
    graph_.replace_uses({weight_}, graph_.add(kDequantizeOp, call_.values(), call_.attributes));
  }

 private:
  Value add_part(const std::string& role) {
    const TensorData part = form_->tensors[role].data();
    const TensorData data(part.shape(), infer_tensor_encoding(part), {part.bytes().view, form_},
                          part.order(), part.dtype());
    TensorSpec spec = {part.shape(), part.dtype(), spec_.metadata};
    spec = spec.with_tensor_encoding(infer_tensor_encoding(part))
               .with_block_order(BlockOrder::row_major());
    if (const auto name = spec_.identity()) {
      spec = spec.with_identity(role == "values" ? *name : text(*name, ".", role));
    }
    const std::string kind = storage_name(spec_);
    spec.metadata[text(kDecisionPrefix, "typed_from")] = kind;
    spec.metadata[text(kDecisionPrefix, "form")] =
        role == "values" ? text(kind, " has no integer codes, so it is widened")
                         : text("the ", role, " of ", kind, " weights");
    if (role == "values") {
      spec.metadata[text(kDecisionPrefix, "residency")] = std::string("widened");
    }
    if (call_.values().empty()) {
      spec.metadata[std::string(kPackedBytesKey)] = spec_.stored_bytes();
    }
    graph_.nodes.push_back({.kind = NodeKind::kWeight, .outputs = {spec}, .data = data});
    return {graph_.nodes.size() - 1};
  }

  void replace_reader(NodeId id) {
    const auto reads = [&](const Op& op, size_t operand) {
      return graph_.nodes[id].op == &op && graph_.nodes[id].inputs[operand].node == weight_;
    };
    if (reads(kMatmulOp, 1) && spec_.rank() == 2 &&
        graph_.nodes[id].attributes.flag("transposed")) {
      const std::optional<Attributes> uniform = uniform_type_of(form_->tensors);
      NamedOperands<Value> codes(uniform.value_or(Attributes{}));
      replace(id, kQuantizedMatmulOp, "x", 0, uniform ? codes.add("codes", call_["codes"]) : call_);
    } else if (reads(kGatherOp, 0) && spec_.rank() == 2) {
      replace(id, kQuantizedGatherOp, "ids", 1, call_);
    } else if (reads(kFilterProductOp, 1)) {
      NamedOperands<Value> call = call_;
      call.attributes.merge(Attributes(graph_.nodes[id].attributes));
      replace(id, kQuantizedConvolutionOp, "x", 0, call);
    }
  }

  /// The reader's other operand comes first.
  void replace(NodeId id, const Op& op, std::string_view role, size_t operand,
               const NamedOperands<Value>& weight) {
    NamedOperands<Value> call(weight.attributes);
    call.add(role, graph_.nodes[id].inputs[operand]);
    for (const std::string& part : weight.roles()) {
      call.add(part, weight[part]);
    }
    graph_.replace(id, op, call.values(), call.attributes);
  }

  Graph& graph_;
  NodeId weight_;
  TensorSpec spec_;
  std::shared_ptr<const TypedForm> form_;
  NamedOperands<Value> call_;
};

}  // namespace

void TypedWeightsPass::run(Graph& graph) const {
  const size_t count = graph.nodes.size();
  for (NodeId id = 0; id < count; ++id) {
    if (graph.nodes[id].kind == NodeKind::kWeight && graph.nodes[id].outputs[0].is_packed()) {
      WeightReplacement(graph, id).run();
    }
  }
}

bool is_typed_part(const TensorSpec& spec) {
  return spec.metadata.contains(text(kDecisionPrefix, "typed_from"));
}

void refuse_untyped_weights(const Graph& graph) {
  for (const Node& node : graph.nodes) {
    const TensorSpec& spec = node.outputs[0];
    if (spec.metadata.contains(kPackedBytesKey) && !spec.is_packed() && is_float(spec.dtype)) {
      fail("tensor ", in_quotes(spec.identity().value_or("")),
           " has no integer codes, and the strict profile does not allow widening it");
    }
  }
}

std::vector<std::string> report_typed_weights(const std::map<std::string, TensorSpec>& tensors) {
  struct Growth {
    int64_t packed = 0;
    int64_t typed = 0;
    std::string form;
  };
  std::map<std::string, Growth> by_encoding;
  for (const auto& [name, spec] : tensors) {
    const auto source = spec.metadata.find(text(kDecisionPrefix, "typed_from"));
    if (source == spec.metadata.end()) {
      continue;
    }
    Growth& growth = by_encoding[std::any_cast<std::string>(source->second)];
    growth.typed += spec.stored_bytes();
    if (const auto packed = spec.metadata.find(kPackedBytesKey); packed != spec.metadata.end()) {
      growth.packed += std::any_cast<int64_t>(packed->second);
      growth.form = spec.is_packed()           ? "i4 codes and their factors"
                    : spec.dtype == DType::kI8 ? "i8 codes and their factors"
                                               : "floats, since integer codes would lose values";
    }
  }
  std::vector<std::string> lines;
  for (const auto& [encoding, growth] : by_encoding) {
    if (growth.typed > growth.packed) {
      lines.push_back(text(encoding, " weights become ", growth.form, ", which adds ",
                           size_text(growth.typed - growth.packed), " to their ",
                           size_text(growth.packed)));
    }
  }
  return lines;
}

std::vector<Target> stablehlo_targets() {
  return {{.name = "stablehlo",
           .passes = {std::make_shared<TypedWeightsPass>()},
           .device = "xla",
           .has_globals = false,
           .fuses_ops = false}};
}

}  // namespace packlane
