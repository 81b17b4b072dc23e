// Cody and Waite's range reduction. The number of turns is split in two parts and 2 pi in four, of
// 12 bits each, so that their products are exact in f32.
#pragma once

#include <cmath>
#include <numbers>

namespace packlane {

/// Takes whole turns off f32 angles, which leaves them within about pi of 0. IREE's sine and cosine
/// do that with one product, whose error grows with the angle.
///
/// `op(name, operands)` writes the StableHLO op of that name, and `constant(number)` a constant.
template <class Value, class WriteOp, class WriteConstant>
Value reduce_angles(const Value& angles, const WriteOp& op, const WriteConstant& constant) {
  constexpr double kTurn = 2 * std::numbers::pi;
  constexpr int kPartBits = 12;
  constexpr double kPartSize = 1 << kPartBits;
  const auto nearest_quotient = [&](const Value& x, double divisor) {
    return op("round_nearest_even", {op("multiply", {x, constant(1 / divisor)})});
  };
  const Value turns = nearest_quotient(angles, kTurn);
  const Value high_turns =
      op("multiply", {nearest_quotient(turns, kPartSize), constant(kPartSize)});
  const Value low_turns = op("subtract", {turns, high_turns});
  Value rest = angles;
  double rest_of_turn = kTurn;
  for (int parts = 0; parts < 4; ++parts) {
    const int shift = kPartBits - 1 - std::ilogb(rest_of_turn);
    const double part = std::ldexp(std::round(std::ldexp(rest_of_turn, shift)), -shift);
    rest_of_turn -= part;
    for (const Value& count : {high_turns, low_turns}) {
      rest = op("subtract", {rest, op("multiply", {count, constant(part)})});
    }
  }
  return rest;
}

}  // namespace packlane
