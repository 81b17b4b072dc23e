#include "ops/nn/slots.h"

#include "ops/primitive/loops.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

/// A slot is whole tiles in every order that a state can have, so its bytes are contiguous.
Tensor by_slot(const Tensor& state, int64_t slots) {
  return reshape(state.spec().is_packed() ? stored_bytes(state) : state, {slots, -1});
}

Tensor as_state(const Tensor& stored, const TensorSpec& spec) {
  return spec.is_packed() ? from_stored_bytes(stored, spec) : reshape(stored, spec.shape);
}

bool holds_slots(std::string_view role) {
  return role.ends_with("cache") || role.ends_with("state");
}

/// Runs the op on the one slot that the i32 [3] span names.
Tensors run_in_slot(const Op& op, const NamedOperands<Tensor>& call) {
  const int64_t slots = call.attributes.integer("slots");
  const Tensor slot = reshape(slice(call["span"], 0, 2, 3), {});
  NamedOperands<Tensor> single = call;
  single.attributes.erase("batch");
  single.attributes.erase("slots");
  single.replace("span", slice(call["span"], 0, 0, 2));
  for (const std::string& role : call.roles()) {
    if (holds_slots(role)) {
      const Tensor stored = read_slot(call[role], slots, slot);
      single.replace(role, as_state(stored, one_slot_of(call[role].spec(), slots)));
    }
  }
  Tensors results = apply_op(op, single);
  const std::vector<size_t> updated = updated_operands(op, call.attributes);
  auto result = results.end() - std::ssize(updated);
  for (const size_t operand : updated) {
    *result = write_slot(call.values()[operand], slots, slot, by_slot(*result, 1));
    ++result;
  }
  return results;
}

/// The step's operands as a call of the op on one row. "row_order" has each one's place in that.
template <class T>
NamedOperands<T> row_call(const std::vector<T>& operands, const Attributes& attributes) {
  std::vector<T> ordered = operands;
  for (size_t i = 0; i < operands.size(); ++i) {
    ordered.at(attributes.list("row_order").at(i)) = operands[i];
  }
  NamedOperands<T> call(std::move(ordered), attributes);
  call.attributes.erase("row_order");
  call.attributes.erase("row_op");
  call.attributes["batch"] = "one_slot";
  return call;
}

const Op kSlotStepOp = {
    .name = "slot_step",
    .infer =
        [](const TensorSpecs& operands, const Attributes& attributes) {
          NamedOperands<TensorSpec> call = row_call(operands, attributes);
          call.replace("span", BatchShape{1, BatchKind::kOneSlot}.span_spec());
          return attributes.body("row_op").infer(call.values(), call.attributes);
        },
    .decompose =
        [](const Tensors& operands, const Attributes& attributes) {
          NamedOperands<Tensor> call = row_call(operands, attributes);
          call.replace("span", squeeze(call["span"], 0));
          return run_in_slot(attributes.body("row_op"), call);
        },
    .reads_packed = any_operand,
};

/// i32 [rows, 1]: for each row, how many valid rows of its slot there are from it on.
Tensor rows_from_each(const Batch& batch) {
  const Tensor slots = slice(batch.span, 0, 2, 2 + batch.rows);
  const Tensor rows = iota(batch.rows);
  const Tensor follows = equal(unsqueeze(slots, 1), slots) & less_equal(unsqueeze(rows, 1), rows) &
                         less(rows, batch.count());
  return reduce_sum(cast(follows, DType::kI32), {1}, true);
}

Tensors run_row_by_row(const Op& op, NamedOperands<Tensor> call, bool looks_ahead) {
  const Batch batch = Batch::of(call);
  const Tensor count = batch.count();
  const Tensors columns = {
      unsqueeze(batch.positions(), 1),
      looks_ahead ? rows_from_each(batch) : full({batch.rows, 1}, 1, DType::kI32),
      unsqueeze(slice(batch.span, 0, 2, 2 + batch.rows), 1)};
  const TensorSpecs specs = specs_of(call.values());
  call.replace("span", concat(columns, 1));

  const std::vector<size_t> updated = updated_operands(op, call.attributes);
  std::vector<size_t> fixed;
  std::vector<size_t> sequences;
  for (size_t i = 0; i < specs.size(); ++i) {
    if (std::ranges::count(updated, i) == 0) {
      const bool has_rows = call.roles()[i] == "span" || op.is_row_wise(specs, call.attributes, i);
      (has_rows ? sequences : fixed).push_back(i);
    }
  }
  Shape order;
  const auto take = [&](const std::vector<size_t>& operands) {
    Tensors tensors;
    for (const size_t operand : operands) {
      tensors.push_back(call.values()[operand]);
      order.push_back(static_cast<int64_t>(operand));
    }
    return tensors;
  };
  const std::array groups = {take(fixed), take(sequences), take(updated)};
  call.attributes["row_order"] = order;
  call.attributes["row_op"] = Body{&op};
  return scan(kSlotStepOp, call.attributes, groups[0], groups[1], groups[2], count);
}

TensorSpecs infer_copy_slot(const TensorSpecs& operands, const Attributes& attributes) {
  one_slot_of(operands[0], attributes.integer("slots"));
  if (operands[1].dtype != DType::kI32 || operands[1].shape != Shape{3}) {
    fail("the places are i32[3], not ", to_string(operands[1]));
  }
  return {operands[0]};
}

/// It copies the whole slot, as the portable attention does for every token.
Tensors decompose_copy_slot(const Tensors& operands, const Attributes& attributes) {
  const int64_t slots = attributes.integer("slots");
  const Tensor source = read_slot(operands[0], slots, reshape(slice(operands[1], 0, 0, 1), {}));
  return {write_slot(operands[0], slots, reshape(slice(operands[1], 0, 1, 2), {}), source)};
}

}  // namespace

const Op kCopySlotOp = {
    .name = "copy_slot",
    .infer = infer_copy_slot,
    .decompose = decompose_copy_slot,
    .reads_packed = any_operand,
    .updates = "state",
};

TensorSpec one_slot_of(TensorSpec state, int64_t slots) {
  if (state.rank() == 0 || slots < 1 || state.shape[0] % slots != 0) {
    fail("a state of shape ", state.shape, " does not hold ", slots, " slots");
  }
  state.shape[0] /= slots;
  return state;
}

Tensor read_slot(const Tensor& state, int64_t slots, const Tensor& slot) {
  const Tensor all = by_slot(state, slots);
  return slots == 1 ? all : dynamic_slice(all, 0, slot, 1);
}

Tensor write_slot(const Tensor& state, int64_t slots, const Tensor& slot, const Tensor& stored) {
  return as_state(slots == 1 ? stored : dynamic_update(by_slot(state, slots), 0, slot, stored),
                  state.spec());
}

Tensor copy_slot(const Tensor& state, const Tensor& places, int64_t slots, bool is_positional) {
  NamedOperands<Tensor> call({{"slots", slots}, {"positional", int64_t{is_positional}}});
  return apply_op(kCopySlotOp, call.add("state", state).add("places", places))[0];
}

Tensors run_slot_by_slot(const Op& op, const NamedOperands<Tensor>& call, bool looks_ahead) {
  return Batch::of(call).kind == BatchKind::kAnySlots ? run_row_by_row(op, call, looks_ahead)
                                                      : run_in_slot(op, call);
}

}  // namespace packlane
