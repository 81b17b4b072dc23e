#pragma once

#include <functional>
#include <map>
#include <string>

#include "packlane/graph/graph.h"

namespace packlane {

/// Runs graphs eagerly, and keeps their states from one call to the next.
class Interpreter {
 public:
  /// Sees each op's operands and results, and may replace the results for the ops after it.
  using Observer = std::function<void(NodeId node, const Tensors& operands, Tensors& results)>;

  Tensors run(const Graph& graph, const Tensors& inputs, const Observer& observe = nullptr);

 private:
  Tensor state_of(const TensorSpec& spec);

  std::map<std::string, Tensor> states_;
};

}  // namespace packlane
