// Which experts each token has chosen, and the same choices sorted by expert.
#pragma once

#include "kernels/common.h"
#include "kernels/abi/experts.h"

namespace packlane::kernels {

/// The choices of one expert, in the order of their tokens.
struct ExpertRun {
  uint32_t expert;
  uint32_t tokens;
  /// How many choices, and how many quads of them, the earlier runs have.
  uint32_t first_choice;
  uint32_t first_quad;

  [[nodiscard]] size_t quads() const { return divide_up(tokens, kQuadTokens); }
};

struct ExpertChoice {
  /// Until the choices are sorted, these two hold the expert and its score.
  uint32_t run;
  float share;
  uint32_t place_in_run;
};

/// The head of a buffer. After it come the choices [tokens][used], then the token of each sorted
/// choice, then the runs.
class Routes {
 public:
  Routes(const float* scores, size_t experts, size_t used, size_t tokens)
      : tokens_(tokens), used_(used) {
    for (size_t token = 0; token < tokens; ++token) {
      choose(scores + token * experts, experts, choices_of(token));
    }
    sort_by_expert(experts);
  }

  [[nodiscard]] size_t tokens() const { return tokens_; }
  [[nodiscard]] size_t used() const { return used_; }
  [[nodiscard]] size_t quads() const { return quads_; }

  [[nodiscard]] ExpertChoice* choices_of(size_t token) const {
    return reinterpret_cast<ExpertChoice*>(const_cast<Routes*>(this) + 1) + token * used_;
  }
  [[nodiscard]] uint32_t* tokens_of(const ExpertRun& run) const {
    return reinterpret_cast<uint32_t*>(choices_of(tokens_)) + run.first_choice;
  }
  [[nodiscard]] ExpertRun* begin() const {
    return reinterpret_cast<ExpertRun*>(tokens_of({}) + tokens() * used_);
  }
  [[nodiscard]] ExpertRun* end() const { return begin() + runs_; }

 private:
  /// The first experts always get in, so the choices are distinct and in range for any scores.
  void choose(const float* scores, size_t experts, ExpertChoice* best) const {
    float poison = 0;
    for (uint32_t expert = 0; expert < experts; ++expert) {
      const float score = scores[expert];
      poison = __builtin_isnan(score) ? score : poison;
      size_t place = smaller(expert, used_);
      for (; place > 0 && score > best[place - 1].share; --place) {
        if (place < used_) {
          best[place] = best[place - 1];
        }
      }
      if (place < used_) {
        best[place] = {expert, score};
      }
    }
    const float peak = best[0].share;
    // An infinite peak, too, makes every share NaN.
    float total = poison + 0 * peak;
    for (size_t i = 0; i < used_; ++i) {
      best[i].share = power_of_two(splat((best[i].share - peak) * kLog2OfE))[0];
      total += best[i].share;
    }
    for (size_t i = 0; i < used_; ++i) {
      best[i].share /= total;
    }
  }

  void sort_by_expert(size_t experts) {
    ExpertChoice* choices = choices_of(0);
    const size_t count = tokens() * used_;
    uint32_t sizes[kMaxRoutedExperts];
    uint32_t run_of[kMaxRoutedExperts];
    __builtin_memset(sizes, 0, experts * sizeof(uint32_t));
    for (size_t i = 0; i < count; ++i) {
      choices[i].place_in_run = sizes[choices[i].run]++;
    }
    uint32_t sorted = 0;
    for (uint32_t expert = 0; expert < experts; ++expert) {
      if (sizes[expert] > 0) {
        const ExpertRun run = {expert, sizes[expert], sorted, quads_};
        *end() = run;
        run_of[expert] = runs_++;
        sorted += run.tokens;
        quads_ += run.quads();
      }
    }
    for (size_t i = 0; i < count; ++i) {
      choices[i].run = run_of[choices[i].run];
      tokens_of(begin()[choices[i].run])[choices[i].place_in_run] = i / used_;
    }
  }

  uint32_t tokens_;
  uint32_t used_;
  uint32_t runs_ = 0;
  uint32_t quads_ = 0;
};

static_assert(sizeof(Routes) == routes_bytes(0));
static_assert(sizeof(Routes) + sizeof(ExpertChoice) + sizeof(uint32_t) + sizeof(ExpertRun) ==
              routes_bytes(1));

}  // namespace packlane::kernels
