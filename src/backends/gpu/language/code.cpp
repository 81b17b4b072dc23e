#include "backends/gpu/language/code.h"

#include <array>
#include <cmath>
#include <utility>

#include "base/text.h"
#include "hlo/mlir_text.h"

namespace packlane::gpu {
namespace {

thread_local Code* active_code = nullptr;

std::string constant_text(Type type, double value) {
  if (type == Type::kBool) {
    return value != 0 ? "true" : "false";
  }
  if (type == Type::kInt) {
    return text(static_cast<int64_t>(value), " : i32");
  }
  if (std::isfinite(value)) {
    return text(mlir_float(value), " : f32");
  }
  return std::isnan(value) ? "0x7FC00000 : f32"
         : value > 0       ? "0x7F800000 : f32"
                           : "0xFF800000 : f32";
}

std::string line_of(const Instruction& instruction) {
  const std::string& pattern = instruction.pattern;
  std::string line = instruction.is_effect ? "" : instruction.name + " = ";
  for (size_t i = 0; i < pattern.size(); ++i) {
    if (pattern[i] == '$') {
      size_t digits = 0;
      line += instruction.operands.at(std::stoul(pattern.substr(i + 1, 4), &digits))->name;
      i += digits;
    } else {
      line += pattern[i] == '@' ? instruction.name.substr(1) : std::string(1, pattern[i]);
    }
  }
  return line;
}

std::string types_of(const Scalars& values) {
  std::vector<std::string_view> types;
  for (const Scalar value : values) {
    types.push_back(mlir_type(value->type));
  }
  return join(types);
}

void yield(const Scalars& values) {
  std::vector<std::string> places;
  places.reserve(values.size());
  for (size_t i = 0; i < values.size(); ++i) {
    places.push_back(text("$", i));
  }
  if (!values.empty()) {
    Code::active().effect(text("scf.yield ", join(places), " : ", types_of(values)), values);
  }
}

std::string results_head(const Scalars& like) {
  return like.empty() ? "" : text("%@:", like.size(), " = ");
}

Scalars values_named(const std::string& stem, const Scalars& like) {
  Scalars values;
  for (const Scalar value : like) {
    values.push_back(Code::active().defined(text(stem, values.size()), value->type));
  }
  return values;
}

}  // namespace

Scalar Scalar::constant(Type type, double value) {
  const auto whole = static_cast<int64_t>(type == Type::kFloat ? 0 : value);
  return Code::active().hoisted({.pattern = "arith.constant " + constant_text(type, value),
                                 .type = type,
                                 .range = {whole, whole},
                                 .constant = value});
}

std::string_view mlir_type(Type type) {
  constexpr std::array<std::string_view, 3> kNames = {"i1", "i32", "f32"};
  return kNames.at(static_cast<size_t>(type));
}

Code::Code(const Profile& profile) : profile_(profile), outer_(std::exchange(active_code, this)) {}

Code::~Code() {
  active_code = outer_;
}

Code& Code::active() {
  return *active_code;
}

Scalar Code::add(Instruction instruction, size_t scope) {
  instruction.id = instructions_.size();
  instruction.scope = scope;
  if (instruction.name.empty()) {
    instruction.name = packlane::text("%v", instruction.id);
  }
  return Scalar(instructions_.emplace_back(std::move(instruction)));
}

Scalar Code::shared(Instruction instruction, size_t scope) {
  std::string key = instruction.pattern;
  for (const Scalar operand : instruction.operands) {
    key += operand->name;
  }
  if (const auto known = known_.find(key); known != known_.end() && is_visible(known->second)) {
    return known->second;
  }
  return known_.insert_or_assign(key, add(std::move(instruction), scope)).first->second;
}

Scalar Code::pure(Instruction instruction) {
  return shared(std::move(instruction), scopes_.back());
}

Scalar Code::hoisted(Instruction instruction) {
  return shared(std::move(instruction), 0);
}

Scalar Code::fresh(Instruction instruction) {
  return add(std::move(instruction), scopes_.back());
}

std::string Code::effect(std::string pattern, Scalars operands) {
  return fresh({.pattern = std::move(pattern), .operands = std::move(operands), .is_effect = true})
      ->name;
}

Scalar Code::defined(std::string name, Type type, Interval range) {
  return fresh({.pattern = "", .type = type, .range = range, .name = std::move(name)});
}

void Code::open_region() {
  scopes_.push_back(is_open_.size());
  is_open_.push_back(true);
}

void Code::close_region() {
  is_open_[scopes_.back()] = false;
  scopes_.pop_back();
}

std::vector<bool> Code::live() const {
  std::vector<bool> is_live(instructions_.size());
  for (size_t id = instructions_.size(); id-- > 0;) {
    if (is_live[id] || instructions_[id].is_effect) {
      is_live[id] = true;
      for (const Scalar operand : instructions_[id].operands) {
        is_live[operand->id] = true;
      }
    }
  }
  return is_live;
}

std::string Code::text() const {
  const std::vector<bool> is_live = live();
  std::array<std::string, 2> parts;
  for (const Instruction& instruction : instructions_) {
    if (is_live[instruction.id] && !instruction.pattern.empty()) {
      parts.at(instruction.scope == 0 ? 0 : 1) += "        " + line_of(instruction) + "\n";
    }
  }
  return parts[0] + parts[1];
}

Scalars loop(Scalar first, Scalar last, int64_t step, const Scalars& initial,
             const LoopBody& body) {
  Code& code = Code::active();
  Scalars operands = {first, last, step};
  std::vector<std::string> carried;
  for (const Scalar value : initial) {
    carried.push_back(text("%@_", carried.size(), " = $", operands.size()));
    operands.push_back(value);
  }
  const std::string name = code.effect(
      text(results_head(initial), "scf.for %@_counter = $0 to $1 step $2",
           initial.empty() ? ""
                           : text(" iter_args(", join(carried), ") -> (", types_of(initial), ")"),
           " : i32 {"),
      operands);
  code.open_region();
  const Interval range = {first->range.low, std::max(first->range.low, last->range.high - 1)};
  const Scalar counter = code.defined(name + "_counter", Type::kInt, range);
  yield(body(counter, values_named(name + "_", initial)));
  code.effect("}");
  code.close_region();
  return values_named(name + "#", initial);
}

void loop(Scalar first, Scalar last, int64_t step, const std::function<void(Scalar)>& body) {
  loop(first, last, step, {}, [&body](Scalar counter, const Scalars&) {
    body(counter);
    return Scalars{};
  });
}

Scalars when(Scalar condition, const Scalars& otherwise, const std::function<Scalars()>& body) {
  if (condition->constant) {
    return condition->constant != 0 ? body() : otherwise;
  }
  Code& code = Code::active();
  const std::string name =
      code.effect(text(results_head(otherwise), "scf.if $0",
                       otherwise.empty() ? "" : text(" -> (", types_of(otherwise), ")"), " {"),
                  {condition});
  code.open_region();
  yield(body());
  if (!otherwise.empty()) {
    code.effect("} else {");
    yield(otherwise);
  }
  code.effect("}");
  code.close_region();
  return values_named(name + "#", otherwise);
}

void when(Scalar condition, const std::function<void()>& body) {
  when(condition, {}, [&body] {
    body();
    return Scalars{};
  });
}

}  // namespace packlane::gpu
