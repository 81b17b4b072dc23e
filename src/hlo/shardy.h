// Sharding annotations, in the dialect of XLA's partitioner, Shardy.
#pragma once

#include <string>

#include "packlane/hlo/emitter.h"

namespace packlane {

std::string mesh_definition(int64_t devices);
/// ", sdy.sharding = ..." for an argument, or nothing if its tensor has no sharding.
std::string sharding_entry(const TensorSpec& spec);
/// The same value, which the partitioner must make whole on each device.
SsaValue replicated(ConversionContext& context, const SsaValue& value);

}  // namespace packlane
