#pragma once

#include <functional>
#include <map>
#include <string>

#include "hlo/mlir_text.h"
#include "hlo/tensor_table.h"

namespace packlane {

/// Writes functions, and collects what they need at the top of the module.
class ModuleWriter {
 public:
  ModuleWriter(const EmitOptions& options, std::optional<std::string> target,
               std::string instruction_set);

  [[nodiscard]] const std::optional<std::string>& target() const { return target_; }
  [[nodiscard]] const TypeMapper& types() const { return types_; }

  void add_entry_point(const Graph& graph);
  StableHloModule finish() &&;

  /// Also for a converter whose op has a body.
  SsaValues write_op(ConversionContext& context, const Node& node, const SsaValues& operands);
  /// The name of the private symbol for `key`. The first time, `define` gives its text.
  std::string symbol_for(const std::string& key, std::string_view stem,
                         const std::function<std::string(const std::string& name)>& define);
  /// The path by which the module links a kernel object.
  std::string link_object(const std::string& name);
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

  [[nodiscard]] bool is_for_cuda() const;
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
  [[nodiscard]] bool links_cpu_kernels() const;
  [[nodiscard]] std::vector<std::string> iree_flags() const;
  std::string write_decomposition(const std::string& name, const Node& node,
                                  const SsaValues& operands);

  std::optional<std::string> target_;
  bool is_for_xla_;
  EmitOptions options_;
  std::string instruction_set_;
  TypeMapper types_;
  TensorTable table_;
  StableHloModule module_;
  std::map<std::string, std::string> symbols_;
  std::string entry_points_;
  std::string definitions_;
  int64_t devices_ = 1;
  bool has_64_bit_values_ = false;
};

}  // namespace packlane
