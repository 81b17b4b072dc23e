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
  if (node.backend.value_or(std::string(name)) != name) {
    return nullptr;
  }
  if (const Kernel* kernel = find(node.op);
      kernel != nullptr &&
      (kernel->obstacle == nullptr || !kernel->obstacle(operands, node.attributes))) {
    return kernel;
  }
  return fallback != nullptr ? fallback(node, operands) : nullptr;
}

const Backend& portable_backend() {
  static const Backend kBackend = {.name = kPortableBackend};
  return kBackend;
}

}  // namespace packlane
