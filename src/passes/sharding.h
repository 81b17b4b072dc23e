// Which tensors are split over devices. XLA's partitioner derives everything else from that.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "packlane/passes/passes.h"

namespace packlane {

struct Sharding {
  int64_t devices = 1;
  /// Along the first axis, in equal parts. Otherwise each device holds the whole tensor.
  bool is_split = false;
};

/// Nothing for a tensor that the pass has not seen.
std::optional<Sharding> sharding_of(const TensorSpec& spec);

/// Whether each row is a stretch of the stored bytes that can be decoded by itself.
bool has_separate_rows(const TensorSpec& spec);

/// Splits matrices by rows, so never inside a block, and KV caches by heads.
class ShardingPass final : public GraphPass {
 public:
  explicit ShardingPass(int64_t devices);
  [[nodiscard]] std::string name() const override { return "sharding"; }
  /// Throws if no weight can be split.
  void run(Graph& graph) const override;

 private:
  int64_t devices_;
};

/// A line for each reason why matrices or caches could not be split.
std::vector<std::string> report_unsplit(const std::map<std::string, TensorSpec>& tensors);

}  // namespace packlane
