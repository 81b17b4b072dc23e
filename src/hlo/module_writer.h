#pragma once

#include <functional>
#include <map>
#include <string>

#include "hlo/mlir_text.h"
#include "hlo/tensor_table.h"
#include "packlane/passes/backend.h"

namespace packlane {

/// The inputs and outputs of a graph, without weights or states among them.
EntryPoint signature_of(const Graph& graph);

/// Writes functions, and collects what they need at the top of the module.
class ModuleWriter {
 public:
  ModuleWriter(const EmitOptions& options, std::optional<std::string> target,
               std::string instruction_set, const Lowering& lowering);

  [[nodiscard]] const std::optional<std::string>& target() const { return target_; }
  [[nodiscard]] const std::string& instruction_set() const { return instruction_set_; }
  [[nodiscard]] const Backend& backend() const { return backend_; }
  /// How many devices share the tensors that have been written so far.
  [[nodiscard]] int64_t devices() const { return devices_; }
  [[nodiscard]] const TypeMapper& types() const { return types_; }

  void add_entry_point(const Graph& graph);
  StableHloModule finish() &&;

  /// Also for a converter whose op has a body.
  SsaValues write_op(ConversionContext& context, const Node& node, const SsaValues& operands);
  /// The name of the private symbol for `key`. The first time, `define` gives its text.
  std::string symbol_for(const std::string& key, std::string_view stem,
                         const std::function<std::string(const std::string& name)>& define);
  /// The bytes must outlive the module.
  void link_object(const std::string& path, std::string_view bytes) {
    module_.kernel_objects.emplace(path, bytes);
  }
  /// For a back end whose kernels do the products in IREE's place: what they need at the top of the
  /// module, and of `iree-compile`. Either may be empty.
  void use_own_kernels(std::string_view preamble, std::string_view iree_flag) {
    preamble_ = preamble;
    kernel_flag_ = iree_flag;
  }
  void note_work(const std::string& kernel, KernelWork work) {
    module_.kernel_work.emplace(kernel, std::move(work));
  }

 private:
  struct Signature {
    SsaValues arguments;
    std::vector<std::string> declarations;
    /// They come last, wherever the graph first reads them.
    std::vector<std::string> state_declarations;
  };

  SsaValue add_argument(Signature& signature, const TensorSpec& spec,
                        std::string_view attributes = "") const;
  [[nodiscard]] std::string function_text(std::string_view head, const Signature& signature,
                                          ConversionContext& context,
                                          const SsaValues& results) const;
  std::string write_graph(std::string_view head, const Graph& graph, EntryPoint* entry);
  SsaValue write_weight(ConversionContext& context, const Node& node, Signature& signature,
                        EntryPoint* entry);
  SsaValue write_state(ConversionContext& context, const TensorSpec& spec, Signature& signature,
                       EntryPoint& entry);
  SsaValues write_composite(ConversionContext& context, const Node& node,
                            const SsaValues& operands);
  [[nodiscard]] std::vector<std::string> iree_flags() const;
  std::string write_decomposition(const std::string& name, const Node& node,
                                  const SsaValues& operands, const Kernel* kernel);

  std::optional<std::string> target_;
  const Backend& backend_;
  bool has_globals_;
  EmitOptions options_;
  std::string instruction_set_;
  TypeMapper types_;
  TensorTable table_;
  StableHloModule module_;
  std::map<std::string, std::string> symbols_;
  std::string preamble_;
  /// Otherwise IREE makes a transposed copy of each dense weight and key cache for its product.
  std::string kernel_flag_ = "--iree-opt-aggressively-propagate-transposes";
  std::string entry_points_;
  std::string definitions_;
  int64_t devices_ = 1;
  bool has_64_bit_values_ = false;
};

}  // namespace packlane
