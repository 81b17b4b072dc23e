#include "runtime/sampler.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "check.h"
#include "runtime/portable_exp.h"

namespace packlane::testing {
namespace {

using Floats = std::vector<float>;
using Ids = std::vector<int32_t>;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
constexpr SamplingOptions kGreedy = {.temperature = 0};
constexpr SamplingOptions kUnfiltered = {.temperature = 1, .top_k = 0, .top_p = 1, .min_p = 0};

Floats logarithms(Floats weights) {
  for (float& weight : weights) {
    weight = std::log(weight);
  }
  return weights;
}

/// Tokens must come in proportion to `weights`, and those of weight 0 never.
void check_frequencies(const SamplingOptions& options, const Floats& logits, const Floats& weights,
                       const Ids& history = {}) {
  constexpr int kDraws = 20'000;
  Sampler sampler(options, std::ssize(logits));
  std::vector<int> counts(logits.size());
  for (int draw = 0; draw < kDraws; ++draw) {
    ++counts.at(sampler.sample(logits, history));
  }
  const check::Context context("counts " + check::describe(counts) + " for weights " +
                               check::describe(weights));
  const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
  for (size_t token = 0; token < counts.size(); ++token) {
    const double share = weights.at(token) / total;
    const double deviation = std::sqrt(kDraws * share * (1 - share));
    CHECK(std::abs(counts[token] - kDraws * share) <= 4 * deviation);
  }
}

TEST(the_portable_exponential_has_eleven_digits) {
  for (int step = 0; step < 1890; ++step) {
    const double x = -0.37 * step;
    CHECK(std::abs(portable_exp(x) / std::exp(x) - 1) < 1e-11);
  }
  CHECK_EQ(portable_exp(-kInfinity), 0.0);
}

TEST(filters_and_temperature_give_the_probabilities_worked_by_hand) {
  const Floats percentages = {10, 40, 5, 30, 15};
  // The options are the temperature, top-k, top-p and min-p.
  const std::pair<SamplingOptions, Floats> cases[] = {
      {{1, 0, 1, 0}, percentages},
      {{0, 0, 1, 0}, {0, 1, 0, 0, 0}},
      {{1e-30, 0, 1, 0}, {0, 1, 0, 0, 0}},
      {{0.5, 0, 1, 0}, {100, 1600, 25, 900, 225}},
      {{2, 0, 1, 0}, {3.162, 6.325, 2.236, 5.477, 3.873}},
      {{1, 2, 1, 0}, {0, 40, 0, 30, 0}},
      {{1, 99, 1, 0}, percentages},
      {{1, 0, 0.8, 0}, {0, 40, 0, 30, 15}},
      {{1, 0, 0, 0}, {0, 1, 0, 0, 0}},
      {{1, 0, 1, 0.2}, {10, 40, 0, 30, 15}},
      {{1, 0, 1, 1}, {0, 1, 0, 0, 0}},
      // Top-p measures against the 85 that top-k leaves, of which 70 are enough.
      {{1, 3, 0.8, 0}, {0, 40, 0, 30, 0}},
      // Min-p leaves the same 85, but comes after top-p.
      {{1, 0, 0.8, 0.3}, {0, 40, 0, 30, 15}},
      // The temperature comes last, so it does not change which tokens are kept.
      {{0.5, 0, 0.8, 0}, {0, 1600, 0, 900, 225}},
      {{0.5, 0, 1, 0.2}, {100, 1600, 0, 900, 225}},
  };
  for (const auto& [options, weights] : cases) {
    check_frequencies(options, logarithms(percentages), weights);
  }
}

TEST(the_repeat_penalty_lowers_each_recent_token_once) {
  // A penalty of 2 takes the root of a weight above 1, and squares one below.
  const std::pair<int64_t, Floats> cases[] = {
      {0, {4, 0.5, 9, 2}},   {1, {4, 0.5, 3, 2}},   {2, {2, 0.5, 3, 2}},
      {64, {2, 0.25, 3, 2}}, {-1, {2, 0.25, 3, 2}},
  };
  SamplingOptions options = kUnfiltered;
  options.repeat_penalty = 2;
  for (const auto& [last_n, weights] : cases) {
    options.repeat_last_n = last_n;
    check_frequencies(options, logarithms({4, 0.5, 9, 2}), weights, {0, 1, 0, 2});
  }
}

TEST(ties_go_to_the_lower_id) {
  const Floats logits = {0, 3, 3, 3, 3};
  check_frequencies(kGreedy, logits, {0, 1, 0, 0, 0});
  check_frequencies({1, 2, 1, 0}, logits, {0, 1, 1, 0, 0});
  check_frequencies({1, 0, 0.6, 0}, logits, {0, 1, 1, 1, 0});
}

TEST(extreme_logits_neither_overflow_nor_bring_back_a_banned_token) {
  check_frequencies(kUnfiltered, {-kInfinity, 3e38F, -3e38F, 3e38F}, {0, 1, 0, 1});
  check_frequencies({1000, 3, 0.99, 0}, {-kInfinity, -1e4F, -kInfinity, -1e4F}, {0, 1, 0, 1});
}

TEST(the_seed_fixes_the_tokens_on_every_platform) {
  const auto draws = [](uint64_t seed) {
    SamplingOptions options = kUnfiltered;
    options.seed = seed;
    Sampler sampler(options, 100);
    Ids tokens(5);
    std::ranges::generate(tokens, [&] { return sampler.sample(Floats(100)); });
    return tokens;
  };
  // The first outputs of mt19937_64 with its default seed, in hundredths of 2^64.
  CHECK_EQ(draws(5489), Ids{78, 25, 71, 94, 1});
  CHECK(draws(5490) != draws(5489));
}

TEST(logits_that_cannot_be_sampled_are_refused) {
  for (const SamplingOptions& options : {kGreedy, SamplingOptions{}}) {
    Sampler sampler(options, 3);
    CHECK_THROWS(sampler.sample(Floats{9, kNan, 0}), "the logit of token 1 is NaN");
    CHECK_THROWS(sampler.sample(Floats{0, kInfinity, 0}), "infinite");
    CHECK_THROWS(sampler.sample(Floats(3, -kInfinity)), "infinite");
    CHECK_THROWS(sampler.sample(Floats(4)), "got 4 logits for a vocabulary of 3");
    CHECK_THROWS(sampler.sample(Floats(3), Ids{3}), "token id 3 is outside");
  }
}

TEST(an_option_out_of_range_is_named) {
  const std::pair<SamplingOptions, std::string> cases[] = {
      {{.temperature = -1}, "the temperature must be from 0 to 1000, not -1"},
      {{.temperature = kNan}, "the temperature must be"},
      {{.temperature = kInfinity}, "the temperature must be"},
      {{.top_k = -1}, "top-k must be 0 or more, not -1"},
      {{.top_p = 1.5}, "top-p must be from 0 to 1, not 1.5"},
      {{.min_p = -0.5}, "min-p must be from 0 to 1, not -0.5"},
      {{.repeat_penalty = 0}, "the repeat penalty must be"},
      {{.repeat_last_n = -2}, "repeat-last-n must be -1 or more, not -2"},
  };
  for (const auto& each : cases) {
    CHECK_THROWS(Sampler(each.first, 3), each.second);
  }
  CHECK_THROWS(Sampler({}, 0), "a vocabulary of 0");
}

}  // namespace
}  // namespace packlane::testing
