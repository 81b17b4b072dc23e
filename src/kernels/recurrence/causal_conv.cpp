// Each workgroup takes some channels, so it alone reads and writes their state.
#include "kernels/abi/recurrence.h"
#include "kernels/activation.h"
#include "kernels/common.h"

namespace packlane::kernels {
namespace {

/// So many channels go through a run's tokens together, which keeps reads in whole cache lines.
constexpr size_t kChannelsAtOnce = 128;

/// `kTaps` is the call's number of taps, or 0 for a rare one.
template <size_t kTaps>
void convolve(const CausalConv& call, const Run& run, Range channels) {
  const size_t taps = kTaps != 0 ? kTaps : call.taps;
  const size_t width = channels.last - channels.first;
  float weights[kMaxTaps][kChannelsAtOnce];
  for (size_t i = 0; i < width; ++i) {
    for (size_t tap = 0; tap < taps; ++tap) {
      weights[tap][i] = call.weight[(channels.first + i) * taps + tap];
    }
  }
  float earlier[kMaxTaps - 1][kChannelsAtOnce];
  float* state = call.state + run.slot * (taps - 1) * call.channels + channels.first;
  for (size_t tap = 0; tap + 1 < taps; ++tap) {
    for (size_t i = 0; i < width; i += kLanes) {
      store(earlier[tap] + i,
            run.position == 0 ? Floats{} : load<Floats>(state + tap * call.channels + i));
    }
  }
  for (size_t row = run.rows.first; row < run.rows.last; ++row) {
    for (size_t i = 0; i < width; i += kLanes) {
      const size_t at = row * call.channels + channels.first + i;
      auto newest = load<Floats>(call.x + at);
      if (call.input_gate != nullptr) {
        newest *= load<Floats>(call.input_gate + at);
      }
      Floats sum = call.bias != nullptr ? load<Floats>(call.bias + channels.first + i) : Floats{};
      for (size_t tap = 0; tap + 1 < taps; ++tap) {
        sum = multiply_add(load<Floats>(earlier[tap] + i), load<Floats>(weights[tap] + i), sum);
        store(earlier[tap] + i, tap + 2 < taps ? load<Floats>(earlier[tap + 1] + i) : newest);
      }
      sum = multiply_add(newest, load<Floats>(weights[taps - 1] + i), sum);
      sum = call.has_silu != 0 ? activate(Activation::kSilu, sum) : sum;
      store(call.y + at,
            call.output_gate != nullptr ? sum * load<Floats>(call.output_gate + at) : sum);
    }
  }
  for (size_t tap = 0; tap + 1 < taps; ++tap) {
    for (size_t i = 0; i < width; i += kLanes) {
      store(state + tap * call.channels + i, load<Floats>(earlier[tap] + i));
    }
  }
}

}  // namespace

PACKLANE_KERNEL(causal_conv, CausalConv) {
  const Range own = share(call.channels, kChannelsAtOnce, group, groups);
  for_each_run(call.batch, [&](const Run& run) {
    for (size_t first = own.first; first < own.last; first += kChannelsAtOnce) {
      const Range channels = {first, smaller(first + kChannelsAtOnce, own.last)};
      if (call.taps == 3) {
        convolve<3>(call, run, channels);
      } else if (call.taps == 4) {
        convolve<4>(call, run, channels);
      } else {
        convolve<0>(call, run, channels);
      }
    }
  });
}

}  // namespace packlane::kernels
