#pragma once

#include <string>

#include "base/text.h"
#include "hlo/module_writer.h"
#include "kernels/abi/objects.h"

namespace packlane {

/// Adds the named object of the module's instruction set to the module, and gives its path there.
inline std::string link_kernel_object(ConversionContext& context, const std::string& name,
                                      std::string_view suffix) {
  const std::string& instruction_set = context.module().instruction_set();
  const std::optional<kernels::Object> object = kernels::find_object(instruction_set, name);
  if (!object) {
    fail("this build of Packlane has no ", name, " kernels for ", in_quotes(instruction_set));
  }
  std::string path = text("kernels/", name, suffix);
  context.module().link_object(path, object->bytes);
  return path;
}

}  // namespace packlane
