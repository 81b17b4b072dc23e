// The body of a GPU kernel as MLIR. Using a Scalar adds instructions to the Code that is being
// written, in the way that using a Tensor adds ops to a trace.
#pragma once

#include <concepts>
#include <cstdint>
#include <deque>
#include <functional>
#include <limits>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "backends/gpu/profile.h"

namespace packlane::gpu {

/// Integers and floats have 32 bits. A handle is anything else, such as a memref.
enum class Type : uint8_t { kBool, kInt, kFloat, kHandle };

/// The values that an integer can take.
struct Interval {
  int64_t low = std::numeric_limits<int32_t>::min();
  int64_t high = std::numeric_limits<int32_t>::max();

  [[nodiscard]] bool is_within(int64_t least, int64_t most) const {
    return low >= least && high <= most;
  }
};

struct Instruction;

/// One value of one thread. Equal expressions give equal Scalars.
class Scalar {
 public:
  // NOLINTBEGIN(*-explicit-constructor): numbers take part in expressions as they are.
  template <std::integral Integer>
  Scalar(Integer value) : Scalar(constant(Type::kInt, static_cast<int32_t>(value))) {}
  Scalar(double value) : Scalar(constant(Type::kFloat, static_cast<float>(value))) {}
  // NOLINTEND(*-explicit-constructor)
  static Scalar constant(Type type, double value);

  const Instruction* operator->() const { return instruction_; }
  bool operator==(const Scalar&) const = default;

 private:
  friend class Code;
  explicit Scalar(const Instruction& instruction) : instruction_(&instruction) {}

  const Instruction* instruction_;
};

using Scalars = std::vector<Scalar>;

struct Instruction {
  /// The text after "%name = ", in which $0 stands for the first operand. It is empty for a value
  /// that another instruction defines.
  std::string pattern;
  Scalars operands = {};
  Type type = Type::kHandle;
  Interval range = {};
  std::optional<double> constant = std::nullopt;
  std::string name = {};
  size_t id = 0;
  size_t scope = 0;
  /// An effect has no result of its own, and is kept although nothing reads it.
  bool is_effect = false;

  [[nodiscard]] bool is(std::string_view op) const { return pattern.starts_with(op); }
};

std::string_view mlir_type(Type type);

/// The innermost one that exists on a thread is the one being written.
class Code {
 public:
  explicit Code(const Profile& profile);
  Code(const Code&) = delete;
  Code& operator=(const Code&) = delete;
  ~Code();
  static Code& active();

  [[nodiscard]] const Profile& profile() const { return profile_; }

  /// Gives an equal earlier instruction if one is visible.
  Scalar pure(Instruction instruction);
  /// The same at the top of the function, for an instruction whose operands are there too.
  Scalar hoisted(Instruction instruction);
  /// For a read of memory that may change.
  Scalar fresh(Instruction instruction);
  /// Gives the name under which the pattern may define values, where it has "%@".
  std::string effect(std::string pattern, Scalars operands = {});
  /// Names a value that an effect has defined.
  Scalar defined(std::string name, Type type, Interval range = {});

  /// A region's values cannot be used after it has been closed.
  void open_region();
  void close_region();
  [[nodiscard]] bool is_visible(Scalar value) const { return is_open_[value->scope]; }

  /// By id: whether some effect depends on the instruction.
  [[nodiscard]] std::vector<bool> live() const;
  /// The live instructions, one on each line.
  [[nodiscard]] std::string text() const;

 private:
  Scalar add(Instruction instruction, size_t scope);
  Scalar shared(Instruction instruction, size_t scope);

  const Profile& profile_;
  Code* outer_;
  /// A deque, so that Scalars stay valid.
  std::deque<Instruction> instructions_;
  std::unordered_map<std::string, Scalar> known_;
  /// Scope 0 is the top of the function.
  std::vector<bool> is_open_ = {true, true};
  std::vector<size_t> scopes_ = {1};
};

using LoopBody = std::function<Scalars(Scalar counter, const Scalars& carried)>;

/// Counts from `first` up to before `last`, and gives the carried values after the last round.
Scalars loop(Scalar first, Scalar last, int64_t step, const Scalars& initial, const LoopBody& body);
void loop(Scalar first, Scalar last, int64_t step, const std::function<void(Scalar)>& body);

/// Gives what `body` does if the condition holds, or else `otherwise`.
Scalars when(Scalar condition, const Scalars& otherwise, const std::function<Scalars()>& body);
void when(Scalar condition, const std::function<void()>& body);

}  // namespace packlane::gpu
