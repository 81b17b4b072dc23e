#include "packlane/passes/backend.h"

#include <algorithm>

#include "packlane/graph/graph.h"

namespace packlane {

const Kernel* Backend::find(const Op* op) const {
  const auto kernel = std::ranges::find(kernels, op, &Kernel::op);
  return kernel == kernels.end() ? nullptr : &*kernel;
}

const Kernel* Backend::kernel_for(const Node& node, const TensorSpecs& operands) const {
  // A target's pass may have given the op to a unit of its own.
  const Kernel* kernel = node.backend.value_or(std::string(name)) == name ? find(node.op) : nullptr;
  const bool is_blocked = kernel != nullptr && kernel->obstacle != nullptr &&
                          kernel->obstacle(operands, node.attributes).has_value();
  return is_blocked ? nullptr : kernel;
}

const Backend& portable_backend() {
  static const Backend kBackend = {.name = kPortableBackend};
  return kBackend;
}

}  // namespace packlane
