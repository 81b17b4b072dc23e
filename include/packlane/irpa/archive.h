#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "packlane/tensor/tensor_data.h"
#include "packlane/tensor/tensor_spec.h"

namespace packlane {

/// A weight that a module names instead of holding it.
struct ExternalParameterRef {
  std::string key;
  /// Declares the encoding and the block order that the archive's bytes have.
  TensorSpec spec;
  /// In any block order.
  TensorData data;
};

using ProgressCallback = std::function<void(int64_t bytes_done, int64_t bytes_total)>;

/// Writes an IREE parameter archive, whole or not at all. Each weight is put in its declared order
/// on the way, a megabyte at a time; one that has it already is copied as it is.
void write_archive(const std::string& path, const std::vector<ExternalParameterRef>& parameters,
                   const ProgressCallback& progress = nullptr);

/// The bytes of each weight of an archive that `write_archive` wrote, mapped.
std::map<std::string, SharedBytes> read_archive(const std::string& path);

}  // namespace packlane
