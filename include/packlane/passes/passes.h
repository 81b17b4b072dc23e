#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "packlane/graph/graph.h"
#include "packlane/passes/backend.h"

namespace packlane {

/// A rewrite of one graph. The pipeline prunes the graph after each, which removes dead code.
class GraphPass {
 public:
  virtual ~GraphPass() = default;
  [[nodiscard]] virtual std::string name() const = 0;
  virtual void run(Graph& graph) const = 0;
};

using GraphPasses = std::vector<std::shared_ptr<const GraphPass>>;

struct Target {
  std::string name;
  /// The order in which the target reads block-quantized matrices.
  std::optional<BlockOrder> feed_order = std::nullopt;
  /// Whether ops go to the built-in kernels where those can take them.
  bool tuned_kernels = false;
  /// Run after LLM fusion.
  GraphPasses passes = {};
  /// What `iree-compile` needs to be told about the device.
  std::vector<std::string> iree_flags = {};
  /// Which build of the tuned kernels is linked, or for a GPU what they may ask of it.
  std::string instruction_set = "avx2";
  /// What runs its modules: "cpu", "vulkan", "cuda", "rocm" or "metal".
  std::string device = "cpu";
  /// If set, the target can be asked for as "NAME:CHIP", and this gives its `iree_flags` then.
  std::function<std::vector<std::string>(std::string_view chip)> flags_for_chip = nullptr;
  /// Its table of kernels, which must live as long as the process. Without one, it has the CPU
  /// kernels if `tuned_kernels` is set, and otherwise none.
  const Backend* backend = nullptr;
  /// Without globals a module is plain StableHLO: weights are arguments, and states are arguments
  /// and results.
  bool has_globals = true;
  /// Whether LLM fusion runs, and packed convolutions become matmuls.
  bool fuses_ops = true;

  [[nodiscard]] const Backend& active_backend() const;

  /// The same device with its built-in kernels. Throws if it has none.
  [[nodiscard]] Target tuned() const;
  /// The same device with plain StableHLO, which reads blocks in the order of the files.
  [[nodiscard]] Target portable() const;
};

/// The known targets. docs/targets.md lists those that are built in.
class TargetOptimizers {
 public:
  /// Adds a target for the rest of the process. Throws if its name is taken.
  static void add(Target target);
  /// "host" gives the best built-in target that this CPU can run. Letter case does not matter.
  static Target find(std::string_view name);
  static std::vector<std::string> names();
};

/// Makes one node of all the weights that have the same bytes and the same layout.
class SharedWeightEliminationPass final : public GraphPass {
 public:
  [[nodiscard]] std::string name() const override { return "shared-weight-elimination"; }
  void run(Graph& graph) const override;
};

/// Joins chains of transposes, and folds the transpose of a matmul's right operand into it.
class TransposeEliminationPass final : public GraphPass {
 public:
  [[nodiscard]] std::string name() const override { return "transpose-elimination"; }
  void run(Graph& graph) const override;
};

/// Gives the target's feed order to each block-quantized matrix weight, and to each state the order
/// that its kernel wants, unless it has an order already. With no target it does nothing.
class LayoutAssignmentPass final : public GraphPass {
 public:
  explicit LayoutAssignmentPass(std::optional<Target> target) : target_(std::move(target)) {}
  [[nodiscard]] std::string name() const override { return "layout-assignment"; }
  void run(Graph& graph) const override;

 private:
  std::optional<Target> target_;
};

/// Folds norms, biases, gates and residuals into matmuls with weights, joins matmuls that share an
/// input, and joins attention and experts with the small ops around them.
class LLMFusionPass final : public GraphPass {
 public:
  [[nodiscard]] std::string name() const override { return "llm-fusion"; }
  void run(Graph& graph) const override;
};

/// Where a packed weight has exactly one scale per row, its readers get it through
/// `stablehlo.uniform_dequantize` of a `!quant.uniform` tensor. It is not in the default pipeline;
/// add it to a target's passes.
class QuantTypesPass final : public GraphPass {
 public:
  [[nodiscard]] std::string name() const override { return "quant-types"; }
  void run(Graph& graph) const override;
};

struct PassPipeline {
  using Observer = std::function<void(const std::string& pass, const Graph& graph)>;

  std::optional<std::string> target;
  GraphPasses passes;
  std::string instruction_set = {};
  Lowering lowering = {};

  /// `observe` sees the graph after each pass.
  [[nodiscard]] ResolvedComputeGraph run(Graph graph, const Observer& observe = nullptr) const;
};

/// Packed convolutions, shared-weight and transpose elimination, layout assignment, LLM fusion, the
/// target's own passes, the decoding of operands that cannot stay packed, and backend assignment.
PassPipeline dag_pipeline_for(const std::optional<Target>& target);
PassPipeline dag_pipeline_for(std::string_view target);

/// A packed tensor that a compiled function expands to floats when it runs.
struct Expansion {
  std::string tensor;
  std::string encoding;
  /// The size of the floats.
  int64_t bytes;
  std::string reason;

  bool operator==(const Expansion&) const = default;
};

/// One line, for a report or a refusal.
std::string to_string(const Expansion& expansion);

/// Where the graph decodes a whole tensor: a view breaks its blocks, an op cannot read it, or a
/// product on the portable lowering cannot read its block order.
std::vector<Expansion> find_expansions(const Graph& graph);

/// Throws if there is any, naming the first tensor of each encoding and reason.
void refuse_expansions(const Graph& graph);

}  // namespace packlane
