// Which experts each token has chosen, and the same choices sorted by expert.
#pragma once

#include "kernels/abi/experts.h"
#include "kernels/activation.h"
#include "kernels/common.h"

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
  /// Until the choices are sorted, this is the expert.
  uint32_t run;
  float routing_weight;
  uint32_t place_in_run;
};

/// One token's choice of experts, as the op `route` defines it.
class Router {
 public:
  Router(const RouteExperts& call, size_t token)
      : call_(call), scores_(call.scores + token * call.experts) {}

  /// The choices are distinct and in range for any scores.
  void choose(ExpertChoice* choices) {
    const bool ranks_by_score = call_.selection_bias == nullptr && call_.groups == 1;
    // Most models weigh by the softmax of the chosen scores, and need no other probability.
    const bool is_softmax_of_chosen = call_.normalizes != 0 && call_.is_sigmoid == 0;
    if (!ranks_by_score || !is_softmax_of_chosen) {
      find_probabilities();
    }
    find_best(ranks_by_score ? scores_ : find_ranks(), call_.experts, call_.used, choices);

    float peak = -__builtin_inff();
    for (size_t i = 0; i < call_.used; ++i) {
      peak = scores_[choices[i].run] > peak ? scores_[choices[i].run] : peak;
    }
    // An infinite peak, too, makes every weight of a softmax NaN.
    const float poison = nan_or_zero() + (is_softmax_of_chosen ? 0 * peak : 0);
    float total = poison + (is_softmax_of_chosen ? 0 : 1e-20F);
    for (size_t i = 0; i < call_.used; ++i) {
      const uint32_t expert = choices[i].run;
      choices[i].routing_weight = is_softmax_of_chosen
                                      ? power_of_two(splat((scores_[expert] - peak) * kLog2OfE))[0]
                                      : probabilities_[expert];
      total += choices[i].routing_weight;
    }
    for (size_t i = 0; i < call_.used; ++i) {
      choices[i].routing_weight /= call_.normalizes != 0 ? total : 1 + poison;
      choices[i].routing_weight *= static_cast<float>(call_.scale);
    }
  }

 private:
  /// The indices of the `wanted` largest values, each with its value. The first wins a tie.
  static void find_best(const float* values, size_t count, size_t wanted, ExpertChoice* best) {
    for (uint32_t index = 0; index < count; ++index) {
      size_t place = smaller(index, wanted);
      for (; place > 0 && values[index] > best[place - 1].routing_weight; --place) {
        if (place < wanted) {
          best[place] = best[place - 1];
        }
      }
      if (place < wanted) {
        best[place] = {index, values[index]};
      }
    }
  }

  [[nodiscard]] float nan_or_zero() const {
    float found = 0;
    for (size_t expert = 0; expert < call_.experts; ++expert) {
      found = __builtin_isnan(scores_[expert]) ? scores_[expert] : found;
    }
    return found;
  }

  void find_probabilities() {
    const size_t experts = call_.experts;
    ExpertChoice peak = {};
    find_best(scores_, experts, 1, &peak);
    for (size_t first = 0; first < experts; first += kLanes) {
      const Floats scores = load_first(scores_ + first, experts - first);
      store(probabilities_ + first,
            call_.is_sigmoid != 0
                ? activate(Activation::kSigmoid, scores)
                : power_of_two(minimum(Floats{}, scores - peak.routing_weight) * kLog2OfE));
    }
    if (call_.is_sigmoid == 0) {
      float total = 0;
      for (size_t expert = 0; expert < experts; ++expert) {
        total += probabilities_[expert];
      }
      for (size_t expert = 0; expert < experts; ++expert) {
        probabilities_[expert] /= total;
      }
    }
  }

  const float* find_ranks() {
    for (size_t expert = 0; expert < call_.experts; ++expert) {
      const float bias = call_.selection_bias != nullptr ? call_.selection_bias[expert] : 0;
      ranks_[expert] = probabilities_[expert] + bias;
    }
    if (call_.groups > 1) {
      close_worst_groups();
    }
    return ranks_;
  }

  void close_worst_groups() {
    const size_t size = call_.experts / call_.groups;
    float group_scores[kMaxRoutedExperts];
    for (size_t group = 0; group < call_.groups; ++group) {
      ExpertChoice leaders[2] = {};
      find_best(ranks_ + group * size, size, call_.group_leaders, leaders);
      group_scores[group] = leaders[0].routing_weight + leaders[1].routing_weight;
    }
    for (size_t group = 0; group < call_.groups; ++group) {
      size_t better = 0;
      for (size_t other = 0; other < call_.groups; ++other) {
        better += other < group ? group_scores[other] >= group_scores[group]
                                : group_scores[other] > group_scores[group];
      }
      for (size_t i = 0; i < size && better >= call_.used_groups; ++i) {
        ranks_[group * size + i] = -__builtin_inff();
      }
    }
  }

  const RouteExperts& call_;
  const float* scores_;
  float probabilities_[kMaxRoutedExperts];
  float ranks_[kMaxRoutedExperts];
};

/// The head of a buffer. After it come the choices [tokens][used], then the token of each sorted
/// choice, then the runs.
class Routes {
 public:
  explicit Routes(const RouteExperts& call) : tokens_(valid_rows(call.tokens)), used_(call.used) {
    for (size_t token = 0; token < tokens_; ++token) {
      Router(call, token).choose(choices_of(token));
    }
    sort_by_expert(call.experts);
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
