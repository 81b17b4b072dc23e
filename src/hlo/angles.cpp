// Cody and Waite's range reduction. The number of turns is split in two parts and 2 pi in four, of
// 12 bits each, so that their products are exact in f32.
#include "hlo/angles.h"

#include <array>
#include <cmath>
#include <numbers>

#include "base/text.h"
#include "hlo/mlir_text.h"

namespace packlane {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;
constexpr int kPartBits = 12;

/// Their sum is 2 pi, and the largest comes first.
std::array<double, 4> parts_of_a_turn() {
  std::array<double, 4> parts = {};
  double rest = kTurn;
  for (double& part : parts) {
    const int shift = kPartBits - 1 - std::ilogb(rest);
    part = std::ldexp(std::round(std::ldexp(rest, shift)), -shift);
    rest -= part;
  }
  return parts;
}

}  // namespace

SsaValue reduce_angles(ConversionContext& context, const SsaValue& angles) {
  const TensorSpec floats = {angles.spec.shape};
  const auto op = [&](std::string_view name, const SsaValues& operands) {
    return context.emit(text("stablehlo.", name), operands, "", floats);
  };
  const auto constant = [&](double value) {
    return context.emit(text("stablehlo.constant dense<", mlir_float(static_cast<float>(value)),
                             "> : ", context.type_of(floats)),
                        {floats})[0];
  };
  const auto nearest_quotient = [&](const SsaValue& x, double divisor) {
    return op("round_nearest_even", {op("multiply", {x, constant(1 / divisor)})});
  };
  constexpr double kPartSize = 1 << kPartBits;
  const SsaValue turns = nearest_quotient(angles, kTurn);
  const SsaValue quotient = nearest_quotient(turns, kPartSize);
  const SsaValue high_turns = op("multiply", {quotient, constant(kPartSize)});
  const SsaValue low_turns = op("subtract", {turns, high_turns});
  SsaValue rest = angles;
  for (const double part : parts_of_a_turn()) {
    for (const SsaValue& count : {high_turns, low_turns}) {
      rest = op("subtract", {rest, op("multiply", {count, constant(part)})});
    }
  }
  return rest;
}

}  // namespace packlane
