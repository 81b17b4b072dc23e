#include "passes/sharding.h"

#include "base/text.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

constexpr int64_t kMaxDevices = 1024;
constexpr std::string_view kShardingKey = "sharding";
constexpr std::string_view kUnsplitKey = "decision.unsplit";

std::optional<std::string> obstacle_to_splitting(const Node& source, int64_t devices) {
  const TensorSpec& spec = source.outputs[0];
  if (source.kind == NodeKind::kWeight && spec.rank() > 2) {
    return "a stack of experts is not split";
  }
  if (!has_separate_rows(spec)) {
    return text(storage_name(spec), " in the order ", spec.stored_order().name(),
                " has no separate rows");
  }
  if (spec.shape[0] % devices != 0) {
    return text(devices, " devices cannot share ", spec.shape[0],
                source.kind == NodeKind::kState ? " KV heads" : " rows", " evenly");
  }
  return std::nullopt;
}

}  // namespace

std::optional<Sharding> sharding_of(const TensorSpec& spec) {
  const auto entry = spec.metadata.find(kShardingKey);
  if (entry == spec.metadata.end()) {
    return std::nullopt;
  }
  return std::any_cast<Sharding>(entry->second);
}

bool has_separate_rows(const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  return spec.stored_order() == BlockOrder::row_major() && !encoding.is_opaque() &&
         encoding.trailer_bytes() == 0 && encoding.divides_rows(spec.shape);
}

ShardingPass::ShardingPass(int64_t devices) : devices_(devices) {
  if (devices < 1 || devices > kMaxDevices) {
    fail("the number of shards must be from 1 to ", kMaxDevices, ", not ", devices);
  }
}

void ShardingPass::run(Graph& graph) const {
  std::optional<std::string> last_obstacle;
  bool splits_a_weight = false;
  for (Node& node : graph.nodes) {
    TensorSpec& spec = node.outputs[0];
    if (node.kind == NodeKind::kOp || node.kind == NodeKind::kInput || !spec.identity()) {
      continue;
    }
    Sharding sharding = {devices_};
    // Vectors are too small to matter.
    if (spec.rank() > 1) {
      const std::optional<std::string> obstacle = obstacle_to_splitting(node, devices_);
      if (obstacle) {
        spec.metadata[std::string(kUnsplitKey)] = *obstacle;
        last_obstacle = obstacle;
      }
      sharding.is_split = !obstacle;
    }
    splits_a_weight = splits_a_weight || (sharding.is_split && node.kind == NodeKind::kWeight);
    spec.metadata[std::string(kShardingKey)] = sharding;
  }
  if (last_obstacle && !splits_a_weight) {
    fail("no weight can be split: ", *last_obstacle);
  }
}

std::vector<std::string> report_unsplit(const std::map<std::string, TensorSpec>& tensors) {
  struct Group {
    std::string first;
    int64_t count = 0;
    int64_t bytes = 0;
  };
  std::map<std::string, Group> groups;
  for (const auto& [name, spec] : tensors) {
    if (const auto reason = spec.metadata.find(kUnsplitKey); reason != spec.metadata.end()) {
      Group& group =
          groups.try_emplace(std::any_cast<std::string>(reason->second), Group{name}).first->second;
      group.count += 1;
      group.bytes += spec.stored_bytes();
    }
  }
  std::vector<std::string> lines;
  lines.reserve(groups.size());
  for (const auto& [reason, group] : groups) {
    lines.push_back(text("tensor ", in_quotes(group.first),
                         group.count > 1 ? text(" and ", group.count - 1, " more") : "", ": ",
                         reason, ", so each device holds all ", size_text(group.bytes)));
  }
  return lines;
}

}  // namespace packlane
