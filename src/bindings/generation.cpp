#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>

#include "base/text.h"
#include "bindings/bindings.h"
#include "runtime/generator.h"
#include "runtime/perplexity.h"
#include "runtime/prediction.h"

namespace packlane::bindings {
namespace {

using Ids = std::vector<int32_t>;

/// Runs the model through a Python function, which has IREE's runtime.
class PythonExecutor final : public Executor {
 public:
  PythonExecutor(nb::callable forward, int64_t context, int64_t batch, int64_t vocabulary)
      : forward_(std::move(forward)), context_(context), batch_(batch), vocabulary_(vocabulary) {}

  [[nodiscard]] int64_t context_length() const override { return context_; }
  [[nodiscard]] int64_t batch_tokens() const override { return batch_; }
  [[nodiscard]] int64_t vocabulary() const override { return vocabulary_; }

  std::span<const float> forward(std::span<const int32_t> tokens, int64_t position) override {
    logits_ = nb::cast<FloatArray>(forward_(std::vector(tokens.begin(), tokens.end()), position));
    return {logits_.data(), logits_.size()};
  }

 private:
  nb::callable forward_;
  int64_t context_;
  int64_t batch_;
  int64_t vocabulary_;
  FloatArray logits_;
};

void bind_text_score(nb::module_& module) {
  nb::class_<RunningMean>(module, "RunningMean")
      .def_prop_ro("count", &RunningMean::count)
      .def_prop_ro("mean", &RunningMean::mean)
      .def_prop_ro("standard_error", &RunningMean::standard_error);

  const auto add = [](TextScore& score, int32_t token, const FloatArray& logits,
                      const std::optional<FloatArray>& base) {
    score.add(token, {logits.data(), logits.size()},
              base ? std::span(base->data(), base->size()) : std::span<const float>());
  };
  nb::class_<TextScore>(module, "TextScore")
      .def(nb::init<>())
      .def("add", add, nb::arg("token"), nb::arg("logits"), nb::arg("base_logits") = nb::none())
      .def_ro("loss", &TextScore::loss)
      .def_ro("base_loss", &TextScore::base_loss)
      .def_ro("divergence", &TextScore::divergence)
      .def_ro("same_top", &TextScore::same_top);
}

const char* name_of(StopReason reason) {
  constexpr std::array kNames = {"running", "stop_token", "max_tokens", "context_full"};
  return kNames.at(static_cast<size_t>(reason));
}

/// The log-probability of the token, and then those of the `count` likeliest.
std::vector<std::pair<int32_t, double>> log_chances(const FloatArray& logits, int32_t token,
                                                    size_t count) {
  if (token < 0 || std::cmp_greater_equal(token, logits.size())) {
    fail("token ", token, " is outside the vocabulary");
  }
  const Prediction prediction({logits.data(), logits.size()});
  std::vector<std::pair<int32_t, double>> chances = {{token, prediction.log_chance(token)}};
  for (const int32_t likely : prediction.likeliest(count)) {
    chances.emplace_back(likely, prediction.log_chance(likely));
  }
  return chances;
}

void bind_sequence(nb::module_& module) {
  nb::class_<SequenceLimits>(module, "SequenceLimits")
      .def(nb::init<int64_t, int64_t, Ids, int64_t>());
  nb::class_<Steering>(module, "Steering").def(nb::init<std::map<int32_t, float>, float, float>());
  const auto pick = [](Sequence& self, const FloatArray& logits, const nb::bytes& allowed) {
    return self.pick({logits.data(), logits.size()},
                     {static_cast<const uint8_t*>(allowed.data()), allowed.size()});
  };
  nb::class_<Sequence>(module, "Sequence")
      .def(nb::init<Ids, const SamplingOptions&, SequenceLimits, Steering>())
      .def("reusable",
           [](const Sequence& self, const Ids& cached) { return self.reusable(cached); })
      .def("pick", pick)
      .def("stop_reason", [](const Sequence& self) { return name_of(self.stop_reason()); });
  module.def("log_chances", log_chances);
}

}  // namespace

void bind_generation(nb::module_& module) {
  bind_text_score(module);
  const nb::class_<Executor> executor(module, "Executor");
  nb::class_<PythonExecutor, Executor>(module, "PythonExecutor")
      .def(nb::init<nb::callable, int64_t, int64_t, int64_t>());

  nb::class_<SamplingOptions>(module, "SamplingOptions")
      .def(nb::init<double, int64_t, double, double, double, int64_t, uint64_t>(),
           nb::arg("temperature"), nb::arg("top_k"), nb::arg("top_p"), nb::arg("min_p"),
           nb::arg("repeat_penalty"), nb::arg("repeat_last_n"), nb::arg("seed"))
      .def("check", [](const SamplingOptions& self) { Sampler(self, 1); });

  nb::class_<Generator>(module, "Generator")
      .def(nb::init<Executor&, std::vector<int32_t>, const SamplingOptions&, std::vector<int32_t>,
                    int64_t>(),
           nb::keep_alive<1, 2>())
      .def("next", &Generator::next)
      .def("reuse", [](Generator& self, const Ids& cached) { return self.reuse(cached); })
      .def("stop_reason", [](const Generator& self) { return name_of(self.stop_reason()); });
  bind_sequence(module);
}

}  // namespace packlane::bindings
