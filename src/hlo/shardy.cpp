#include "hlo/shardy.h"

#include "base/text.h"
#include "passes/sharding.h"

namespace packlane {
namespace {

std::string sharded_axes(const TensorSpec& spec, bool is_split) {
  std::vector<std::string> axes(spec.is_packed() ? 1 : spec.rank(), "{}");
  if (is_split) {
    axes[0] = R"({"shard"})";
  }
  return text("<@shards, [", join(axes), "]>");
}

}  // namespace

std::string mesh_definition(int64_t devices) {
  return text(R"(  sdy.mesh @shards = <["shard"=)", devices, "]>\n");
}

std::string sharding_entry(const TensorSpec& spec) {
  const std::optional<Sharding> sharding = sharding_of(spec);
  return sharding ? ", sdy.sharding = #sdy.sharding" + sharded_axes(spec, sharding->is_split) : "";
}

SsaValue replicated(ConversionContext& context, const SsaValue& value) {
  return context.emit(text("sdy.sharding_constraint ", value.name, " ",
                           sharded_axes(value.spec, false), " : ", context.type_of(value.spec)),
                      {value.spec})[0];
}

}  // namespace packlane
