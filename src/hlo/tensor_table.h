#pragma once

#include <map>
#include <optional>
#include <string>

#include "hlo/mlir_text.h"

namespace packlane {

/// An unnamed array above this size gets a name, so that it does not swell the text.
inline constexpr int64_t kLargestConstant = 4096;

/// "@tensor.NAME", which keeps tensors apart from functions of the same name.
std::string global_symbol(std::string_view name);

/// The named tensors of a module: their globals, their layouts, and what the archive must hold.
class TensorTable {
 public:
  TensorTable(const EmitOptions& options, const TypeMapper& types)
      : options_(options), types_(types) {}

  /// Returns the weight's key, or nothing for a small unnamed array, which is simply a constant.
  std::optional<std::string> add_weight(const Node& node);
  /// Returns the state's name.
  std::string add_state(const TensorSpec& spec, bool is_global);
  /// Returns the attributes of the argument.
  std::string add_input(const TensorSpec& spec);

  /// `dense<...> : type`, in the order that the weight's spec declares.
  [[nodiscard]] std::string literal(const Node& weight) const;

  [[nodiscard]] std::vector<std::string> module_attributes() const;
  [[nodiscard]] std::string globals() const { return weight_globals_ + state_globals_; }
  [[nodiscard]] const std::vector<ExternalParameterRef>& parameters() const { return parameters_; }
  [[nodiscard]] const std::map<std::string, TensorSpec>& tensors() const { return tensors_; }

 private:
  /// Returns whether the name is new. `source` tells one tensor from another of the same name.
  bool declare(const std::string& name, const TensorSpec& spec, const void* source);

  const EmitOptions& options_;
  const TypeMapper& types_;
  std::map<std::string, TensorSpec> tensors_;
  std::map<std::string, const void*> sources_;
  std::map<std::pair<const void*, std::string>, std::string> invented_names_;
  std::vector<ExternalParameterRef> parameters_;
  std::string weight_globals_;
  std::string state_globals_;
};

}  // namespace packlane
