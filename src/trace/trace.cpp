#include "packlane/trace/trace.h"

#include <algorithm>
#include <atomic>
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
      entry.results.push_back({slots_, spec});
      results.push_back(TensorAccess::traced(spec, id_, slots_++));
    }
    tape.entries.push_back(std::move(entry));
    return results;
  }

  uint64_t id_ = new_trace_id();
  size_t slots_ = 0;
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
