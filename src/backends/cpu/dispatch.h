#pragma once

#include <bit>
#include <cstring>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "backends/cpu/formats.h"
#include "hlo/mlir_text.h"
#include "kernels/abi/common.h"
#include "ops/nn/batch.h"

namespace packlane::cpu {

/// The most that a workgroup keeps on its stack. IREE's workers have 128 KiB.
inline constexpr int64_t kMaxScratchBytes = int64_t{60} * 1024;

/// More workgroups than workers even out their speeds, but each has a fixed cost. From 8 on, IREE
/// hands them out 8 at a time.
inline constexpr int64_t kBalancedGroups = 7;

inline size_t as_size(int64_t count) {
  return static_cast<size_t>(count);
}

/// Whether these rows go to the AMX core. Their role decides and not their number, so that a row's
/// bits do not depend on what else runs: a span of one sequence marks a prompt.
bool is_for_amx(const ConversionContext& context, int64_t rows,
                const std::optional<SsaValue>& span);

/// An address that is known only when the dispatch runs. It converts to a pointer that stands in
/// for it in a kernel's arguments, and that must not be followed.
class Address {
 public:
  /// Null.
  Address() = default;

  template <class T>
  operator T*() const {  // NOLINT(google-explicit-constructor, misc-explicit-constructor)
    return std::bit_cast<T*>(word_);
  }
  /// The address that many bytes further on. Null stays null.
  Address operator+(int64_t bytes) const { return Address(word_ == 0 ? 0 : word_ + bytes); }

 private:
  friend class Dispatch;
  explicit Address(uint64_t word) : word_(word) {}

  /// A stand-in has kTag in its top bits, which no size and no finite double has. The number of an
  /// address in the dispatch follows, and then an offset.
  static constexpr uint64_t kTag = uint64_t{0xfff} << 52;
  static constexpr int kOffsetBits = 44;
  uint64_t word_ = 0;
};

/// One `flow.dispatch` whose workgroups each make the same calls to kernels (kernels/abi/common.h).
/// Equal dispatches share their executable.
class Dispatch {
 public:
  explicit Dispatch(ConversionContext& context) : context_(context) {}

  /// The address of a tensor, or null.
  Address read(const std::optional<SsaValue>& tensor);
  /// The address of a new result.
  Address write(const TensorSpec& result);
  /// The address of a tensor that becomes a result where it lies.
  Address update(const SsaValue& tensor);
  /// The address of memory that each workgroup has to itself.
  Address scratch(int64_t bytes);

  kernels::Tokens tokens(int64_t rows, const std::optional<SsaValue>& span);
  kernels::Sequences sequences(const BatchShape& batch, const SsaValue& span);

  /// Calls the kernel that takes these arguments, which is in the named object.
  template <class Arguments>
  void call(const std::string& object, const Arguments& arguments) {
    call_function(object, Arguments::kName, words_of(arguments));
  }
  /// The same for a kernel that each format has.
  template <class Arguments>
  void call(const FormatKernels& format, const Arguments& arguments) {
    call_function(format.object, format.prefix + Arguments::kName, words_of(arguments));
  }

  /// Writes the dispatch. Gives the results in the order of the calls to `write` and `update`. With
  /// no groups for each worker, there is one workgroup in all.
  SsaValues emit(std::string_view stem, int64_t groups_per_worker,
                 const std::optional<KernelWork>& work = std::nullopt);

 private:
  template <class Arguments>
  static std::vector<uint64_t> words_of(const Arguments& arguments) {
    static_assert(std::is_trivially_copyable_v<Arguments> && alignof(Arguments) == 8);
    std::vector<uint64_t> words(sizeof(Arguments) / 8);
    std::memcpy(words.data(), &arguments, sizeof(Arguments));
    return words;
  }

  /// Writes an op of the executable, and gives the name of its result.
  std::string define(std::string_view operation);
  std::string number(uint64_t value);
  std::string word_value(uint64_t word);
  Address new_address(std::string value);
  Address address_of(const std::string& binding);
  void call_function(const std::string& object, const std::string& function,
                     const std::vector<uint64_t>& words);
  std::string executable(const std::string& name, int64_t groups_per_worker);

  ConversionContext& context_;
  /// The numbers that the dispatch takes before its tensors.
  std::vector<int64_t> counts_;
  SsaValues operands_;
  TensorSpecs results_;
  /// For each result, its type, or the operand that it is tied to.
  std::vector<std::string> result_types_;
  size_t new_results_ = 0;
  size_t values_ = 0;
  std::vector<std::string> addresses_;
  std::set<std::string> objects_;
  std::set<std::string> declarations_;
  std::map<uint64_t, std::string> numbers_;
  std::string body_;
};

}  // namespace packlane::cpu
