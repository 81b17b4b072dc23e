#include <algorithm>

#include "bindings/bindings.h"
#include "packlane/runtime/scheduler.h"
#include "runtime/perplexity.h"
#include "runtime/sampler.h"

namespace packlane::bindings {
namespace {

using Ids = std::vector<int32_t>;

std::vector<NumpyArray> to_arrays(const Tensors& tensors) {
  std::vector<NumpyArray> arrays;
  std::ranges::transform(tensors, std::back_inserter(arrays), to_numpy);
  return arrays;
}

/// Calls the method `call` of a Python object, which has IREE's runtime or XLA's.
class PythonModule final : public Module {
 public:
  explicit PythonModule(nb::object runtime) : runtime_(std::move(runtime)) {}

  Tensors call(std::string_view name, const Tensors& inputs) override {
    const std::vector<NumpyArray> arrays = to_arrays(inputs);
    Tensors results;
    std::ranges::transform(nb::cast<std::vector<AnyArray>>(runtime_.attr("call")(name, arrays)),
                           std::back_inserter(results), from_numpy);
    return results;
  }

 private:
  nb::object runtime_;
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

void bind_session(nb::module_& module) {
  const nb::class_<Module> base(module, "LoadedModule");
  nb::class_<PythonModule, Module>(module, "PythonModule").def(nb::init<nb::object>());
  nb::class_<SequenceMemory>(module, "SequenceMemory")
      .def_prop_ro("can_rewind_anywhere", &SequenceMemory::can_rewind_anywhere)
      .def("keep_prefix", &SequenceMemory::keep_prefix)
      .def("copy", &SequenceMemory::copy)
      .def("mark", &SequenceMemory::mark);
  nb::class_<Session::Prefilled>(module, "Prefilled")
      .def_ro("count", &Session::Prefilled::count)
      .def_prop_ro(
          "logits", [](const Session::Prefilled& self) { return to_numpy(self.logits); },
          nb::rv_policy::automatic);
  nb::class_<Session>(module, "Session")
      .def(nb::init<Manifest, Module&>(), nb::keep_alive<1, 3>())
      .def_prop_ro("memory", &Session::memory)
      .def_prop_ro("batch_tokens", &Session::batch_tokens)
      .def_prop_ro("step_rows", &Session::step_rows)
      .def("append", [](Session& self, int64_t slot,
                        const Ids& tokens) { return to_numpy(self.append(slot, tokens)); })
      .def("prefill", [](Session& self, int64_t slot,
                         const Ids& tokens) { return self.prefill(slot, tokens); })
      .def("logits", [](Session& self, const Session::Prefilled& batch,
                        int64_t first) { return to_numpy(self.logits(batch, first)); })
      .def("decode",
           [](Session& self, const std::vector<std::pair<int64_t, int32_t>>& pairs) {
             std::vector<Session::Row> rows;
             rows.reserve(pairs.size());
             for (const auto& [slot, token] : pairs) {
               rows.push_back({slot, token});
             }
             return to_numpy(self.decode(rows).logits);
           })
      .def("embed", [](Session& self, const Ids& tokens) { return to_arrays(self.embed(tokens)); })
      .def("embed_some", [](Session& self, const std::vector<Ids>& texts) {
        return to_arrays(self.embed_some(texts));
      });
}

void bind_scheduler(nb::module_& module) {
  nb::class_<SamplingOptions>(module, "SamplingOptions")
      .def(nb::init<double, int64_t, double, double, double, int64_t, uint64_t>(),
           nb::arg("temperature"), nb::arg("top_k"), nb::arg("top_p"), nb::arg("min_p"),
           nb::arg("repeat_penalty"), nb::arg("repeat_last_n"), nb::arg("seed"))
      .def("check", [](const SamplingOptions& self) { Sampler(self, 1); });
  nb::class_<LogitAdjustments>(module, "LogitAdjustments")
      .def(nb::init<std::map<int32_t, float>, float, float>());
  nb::class_<Request>(module, "Request")
      .def(nb::init<Ids, SamplingOptions, Ids, int64_t>())
      .def_ro("prompt", &Request::prompt)
      .def_rw("adjustments", &Request::adjustments)
      .def_rw("suppressed_tokens", &Request::suppressed_tokens)
      .def_rw("top_logprobs", &Request::top_logprobs)
      .def_rw("cache_scope", &Request::cache_scope)
      .def_rw("stable_tokens", &Request::stable_tokens)
      .def_rw("is_repeatable", &Request::is_repeatable)
      .def_rw("scores_prompt", &Request::scores_prompt)
      .def("constrain", [](Request& self, const nb::callable& allowed) {
        self.allowed_tokens = [allowed](std::optional<int32_t> previous) {
          const auto mask = nb::cast<nb::bytes>(allowed(previous));
          const auto* bits = static_cast<const uint8_t*>(mask.data());
          return std::vector(bits, bits + mask.size());
        };
      });
  nb::class_<Event>(module, "Event")
      .def_ro("request", &Event::request)
      .def_ro("token", &Event::token)
      .def_ro("is_of_prompt", &Event::is_of_prompt)
      .def_ro("logprobs", &Event::logprobs)
      .def_ro("cached_tokens", &Event::cached_tokens)
      .def_ro("drafted_tokens", &Event::drafted_tokens)
      .def_ro("accepted_tokens", &Event::accepted_tokens)
      .def_prop_ro("stop_reason",
                   [](const Event& event) {
                     constexpr std::array kNames = {"running", "stop_token", "max_tokens",
                                                    "context_full", "error"};
                     return kNames.at(static_cast<size_t>(event.stop_reason));
                   })
      .def_prop_ro("error", [](const Event& event) {
        return event.error ? to_python(event.error) : nb::none();
      });
  nb::enum_<Speculation::Source>(module, "DraftSource")
      .value("NONE", Speculation::Source::kNone)
      .value("NGRAMS", Speculation::Source::kNgrams)
      .value("DRAFT_MODEL", Speculation::Source::kDraftModel)
      .value("PREDICTION_HEAD", Speculation::Source::kPredictionHead);
  nb::class_<Speculation>(module, "Speculation")
      .def(nb::init<Speculation::Source, Session*, int64_t, int64_t>(), nb::arg("source"),
           nb::arg("draft_model").none(), nb::arg("min_draft"), nb::arg("max_draft"),
           nb::keep_alive<1, 3>());
  nb::class_<Scheduler>(module, "Scheduler")
      .def(nb::init<Session&, const Speculation&>(), nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("check", &Scheduler::check)
      .def("submit", &Scheduler::submit)
      .def("cancel", &Scheduler::cancel)
      .def("step", &Scheduler::step)
      .def("cached_tokens", &Scheduler::cached_tokens)
      .def_prop_ro("busy_slots", &Scheduler::busy_slots);
}

}  // namespace

void bind_generation(nb::module_& module) {
  bind_text_score(module);
  bind_session(module);
  bind_scheduler(module);
}

}  // namespace packlane::bindings
