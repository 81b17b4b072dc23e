#pragma once

#include <optional>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "packlane/base/metadata.h"

namespace packlane::models {

/// The keys of one architecture, named without its prefix. It remembers which were asked for, so
/// that the others can be checked. A getter without a fallback throws if its key is missing.
class Keys {
 public:
  Keys(const Metadata& metadata, const std::string& architecture,
       std::span<const std::string> tensor_names = {})
      : metadata_(metadata), prefix_(architecture + "."), tensor_names_(tensor_names) {}

  /// The keys of the same file under another prefix.
  [[nodiscard]] Keys of(const std::string& prefix) const { return {metadata_, prefix}; }

  /// A whole number from 1 to `limit`.
  int64_t count(std::string_view name, int64_t limit, std::optional<int64_t> fallback = {});
  /// The same from 0.
  int64_t count_or_zero(std::string_view name, int64_t limit, int64_t fallback);
  int64_t count_from(int64_t least, std::string_view name, int64_t limit,
                     std::optional<int64_t> fallback = {});
  /// For each layer, a whole number from 0 to `limit`. One number stands for all layers.
  std::vector<int64_t> counts(std::string_view name, size_t layers, int64_t limit,
                              std::optional<int64_t> fallback = {});
  bool flag(std::string_view name, bool fallback) { return number(name, fallback ? 1 : 0) != 0; }
  /// A number for which 0 means the same as no key.
  double multiplier(std::string_view name, double fallback);
  /// A number that is not negative and fits an f32.
  double number(std::string_view name, std::optional<double> fallback = {});
  std::string word(std::string_view name, std::string_view fallback);
  /// An array of numbers or booleans, one for each layer. If the key is absent or no array, it is
  /// left unread and the result is empty.
  std::vector<double> per_layer(std::string_view name, size_t layers);
  /// Lets such an array also have elements for this many more layers, which are dropped.
  void allow_more_layers(int64_t count) { more_layers_ = count; }

  /// Accepts every key whose name starts with `stem`.
  void ignore_all(std::string_view stem);
  /// Accepts a key only if it is absent or has this value. `otherwise` ends the error.
  void require(std::string_view name, double value, std::string_view otherwise);

  /// Throws "key 'llama.block_count' is 0: " and then the cause.
  [[noreturn]] void refuse(std::string_view name, std::string_view cause) const;
  [[nodiscard]] bool has(std::string_view name) const { return find(name) != nullptr; }
  [[nodiscard]] bool is_unread(std::string_view name) const;
  /// Some choices are in no key, and show only in the tensors that a file has.
  [[nodiscard]] bool has_tensor(std::string_view name) const;
  /// The names of the keys that nothing has asked for.
  [[nodiscard]] std::vector<std::string> unread() const;

 private:
  /// Null if the key is absent.
  [[nodiscard]] const MetadataValue* find(std::string_view name) const;
  /// The same, and notes that the key was read.
  const MetadataValue* read(std::string_view name);

  const Metadata& metadata_;
  std::string prefix_;
  std::span<const std::string> tensor_names_;
  size_t more_layers_ = 0;
  std::set<std::string> read_;
};

}  // namespace packlane::models
