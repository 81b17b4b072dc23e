#pragma once

#include <string_view>

#include "packlane/tensor/tensor.h"

namespace packlane {

/// A compiled module that is loaded, with its weights and its states. A program on a device
/// implements this over its own build of IREE. `EagerModule` needs no compiler.
class Module {
 public:
  virtual ~Module() = default;

  /// Calls an entry point. The inputs and the results have the shapes that the manifest states.
  /// Later calls must leave the results as they are, but for those of `save_state`.
  virtual Tensors call(std::string_view name, const Tensors& inputs) = 0;
};

}  // namespace packlane
