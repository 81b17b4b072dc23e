#pragma once

#include "packlane/passes/passes.h"

namespace packlane {

/// Makes a `filter_product` of each convolution whose weight is packed, or is a packed matrix that
/// was only reshaped. With `inlines`, it then writes out every such product as patches and a
/// matmul, for fusion and the kernels to find.
class ConvolutionPass final : public GraphPass {
 public:
  explicit ConvolutionPass(bool inlines) : inlines_(inlines) {}
  [[nodiscard]] std::string name() const override { return "convolutions"; }
  void run(Graph& graph) const override;

 private:
  bool inlines_;
};

/// The weight of which a value is only a reshaped or cast view, or null.
const Node* weight_behind(const Graph& graph, Value value);

}  // namespace packlane
