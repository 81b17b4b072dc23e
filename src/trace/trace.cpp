#include "packlane/trace/trace.h"

#include <algorithm>
#include <atomic>
#include <map>
#include <set>
#include <utility>

#include "base/text.h"
#include "packlane/tensor/ops.h"
#include "tensor/recorder.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

uint64_t new_trace_id() {
  static std::atomic<uint64_t> count = 0;
  return ++count;
}

}  // namespace

class Trace::Session final : public Recorder {
 public:
  explicit Session(std::string name) : tape{std::move(name)} {}

  Tensors record(const Op& op, const Tensors& operands, const Attributes& attributes,
                 const TensorSpecs& results) override {
    TapeEntry entry = {.kind = NodeKind::kOp, .op = &op, .attributes = attributes};
    for (const Tensor& operand : operands) {
      entry.operands.push_back(ref_of(operand));
    }
    return add(std::move(entry), results);
  }

  std::optional<Tensor> fold(const Tensor& traced) override {
    const size_t wanted = ref_of(traced).slot;
    std::set<size_t> needed;
    for (std::vector<size_t> pending = {wanted}; !pending.empty();) {
      const size_t index = entry_of_slot_[pending.back()];
      pending.pop_back();
      const TapeEntry& entry = tape.entries[index];
      if (entry.kind == NodeKind::kInput || entry.kind == NodeKind::kState) {
        return std::nullopt;
      }
      if (needed.insert(index).second) {
        std::ranges::transform(entry.operands, std::back_inserter(pending), &TensorRef::slot);
      }
    }
    const RecorderScope eager(nullptr);
    std::map<size_t, Tensor> values;
    for (const size_t index : needed) {
      const TapeEntry& entry = tape.entries[index];
      Tensors operands;
      for (const TensorRef& operand : entry.operands) {
        operands.push_back(values.at(operand.slot));
      }
      const Tensors results = entry.data ? Tensors{Tensor(*entry.data)}
                                         : apply_op(*entry.op, operands, entry.attributes);
      for (size_t i = 0; i < results.size(); ++i) {
        values.emplace(entry.results[i].slot, results[i]);
      }
    }
    return values.at(wanted);
  }

  Tensor add_source(NodeKind kind, const TensorSpec& spec,
                    std::optional<TensorData> data = std::nullopt) {
    check_storage(spec);
    return add({.kind = kind, .data = std::move(data)}, {spec})[0];
  }

  TensorRef ref_of(const Tensor& tensor) {
    if (TensorAccess::is_transposed(tensor)) {
      return ref_of(transpose(TensorAccess::flipped(tensor)));
    }
    if (!tensor.is_traced()) {
      return ref_of(add_source(NodeKind::kWeight, tensor.spec(), tensor.data()));
    }
    if (TensorAccess::trace(tensor) != id_) {
      fail("a tensor of another trace was used in ", in_quotes(tape.name));
    }
    return {TensorAccess::slot(tensor), tensor.spec()};
  }

  Tape tape;

 private:
  Tensors add(TapeEntry entry, const TensorSpecs& specs) {
    Tensors results;
    for (const TensorSpec& spec : specs) {
      entry.results.push_back({entry_of_slot_.size(), spec});
      results.push_back(TensorAccess::traced(spec, id_, entry_of_slot_.size()));
      entry_of_slot_.push_back(tape.entries.size());
    }
    tape.entries.push_back(std::move(entry));
    return results;
  }

  uint64_t id_ = new_trace_id();
  std::vector<size_t> entry_of_slot_;
  RecorderScope scope_{this};
};

Trace::Trace(std::string name) : session_(std::make_unique<Session>(std::move(name))) {}

Trace::~Trace() = default;

Trace::Session& Trace::session() {
  if (session_ == nullptr) {
    fail("the trace has finished");
  }
  return *session_;
}

Tensor Trace::input(const TensorSpec& spec) {
  return session().add_source(NodeKind::kInput, spec);
}

Tensor Trace::state(const std::string& name, const TensorSpec& spec) {
  return session().add_source(NodeKind::kState, spec.with_identity(name));
}

void Trace::update(const Tensor& state, const Tensor& value) {
  const Tape::Update update = {session().ref_of(state), session().ref_of(value)};
  const bool is_state = std::ranges::any_of(session().tape.entries, [&](const TapeEntry& entry) {
    return entry.kind == NodeKind::kState && entry.results[0].slot == update.state.slot;
  });
  if (!is_state) {
    fail("only a tensor from Trace::state can be updated");
  }
  session().tape.updates.push_back(update);
}

Tape Trace::finish(const Tensors& outputs) {
  for (const Tensor& output : outputs) {
    TensorRef ref = session().ref_of(output);
    session().tape.outputs.push_back(std::move(ref));
  }
  Tape tape = std::move(session().tape);
  session_.reset();
  return tape;
}

}  // namespace packlane
