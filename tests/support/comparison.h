// Functions of tensors, run eagerly and compiled.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "iree_tools.h"

namespace packlane::testing {

using Function = std::function<Tensor(const Tensors& inputs)>;

/// Of the inputs only the shape, the type and a packed layout are used.
Graph graph_of(const Tensors& inputs, const Function& function, const std::string& name = "main");

/// The graph after the default passes, as a module.
StableHloModule module_of(const Graph& graph, const std::optional<Target>& target = std::nullopt,
                          const EmitOptions& options = {});

/// The same values, declared to be in this order once compiled.
Tensor in_order(const Tensor& weight, BlockOrder order);

/// Gathers cases into one function, because starting IREE's tools costs more than a case does.
class Comparison {
 public:
  /// What f32 sums in another order, and IREE's approximations of functions, may differ by.
  static constexpr double kRounding = 2e-5;

  /// The tolerance is a share of the largest magnitude in the eager result.
  void add(std::string name, Tensors inputs, Function function, double tolerance = kRounding);

  [[nodiscard]] Graph graph() const;
  /// Compiles `graph()` for the target, runs it, and compares each case with its eager result.
  void check(const Target& target, const EmitOptions& options = {}) const;
  /// The same for a module that the caller has made of `graph()`.
  void check(const StableHloModule& module, const Target& target) const;

 private:
  struct Case {
    std::string name;
    Tensors inputs;
    Function function;
    double tolerance;
  };

  std::vector<Case> cases_;
};

}  // namespace packlane::testing
