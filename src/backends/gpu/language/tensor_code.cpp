#include "backends/gpu/language/tensor_code.h"

#include <algorithm>
#include <bit>
#include <map>
#include <memory>

#include "backends/gpu/language/indexing.h"
#include "base/arithmetic.h"
#include "base/text.h"
#include "tensor/arrays.h"

namespace packlane::gpu {
namespace {

bool fits_a_scalar(const TensorSpec& spec) {
  return !spec.is_packed() && size_of(spec.dtype) <= 4;
}

/// An op with several readers would otherwise be written once for each path to it. The function
/// lies behind a pointer, since a copy would copy all the arrays that it reads.
Array remembering(const TensorSpec& spec, std::function<Scalar(Scalar)> compute) {
  struct Memory {
    std::function<Scalar(Scalar)> compute;
    std::map<size_t, Scalar> known = {};
  };
  return {spec, [memory = std::make_shared<Memory>(Memory{std::move(compute)})](Scalar index) {
            const auto known = memory->known.find(index->id);
            if (known != memory->known.end() && Code::active().is_visible(known->second)) {
              return known->second;
            }
            const Scalar value = memory->compute(index);
            memory->known.insert_or_assign(index->id, value);
            return value;
          }};
}

/// Combines every `step`th term from `first` on.
Scalar partial_result(const Reduction& reduction, DType dtype, Scalar index, Scalar first,
                      int64_t step) {
  return loop(first, reduction.length, step, {neutral_value(reduction.kind, dtype)},
              [&](Scalar term, const Scalars& so_far) {
                const Element next = {reduction.term(index, term), dtype};
                return Scalars{apply_elementwise(reduction.kind, {{so_far[0], dtype}, next}).value};
              })[0];
}

Array reduced_together(Launch& launch, const Reduction& reduction, const TensorSpec& spec) {
  const int64_t count = element_count(spec.shape);
  const auto sharing = static_cast<int64_t>(std::bit_floor(
      static_cast<uint64_t>(std::clamp<int64_t>(launch.threads() / count, 1, reduction.length))));
  const SharedWords results = launch.share(count);
  loop(0, count, launch.threads() / sharing, [&](Scalar first) {
    const Scalar index = first + launch.thread() / sharing;
    const Scalar lane = launch.thread() % sharing;
    const Scalar own =
        partial_result(reduction, spec.dtype, minimum(index, count - 1), lane, sharing);
    const Scalar total = launch.reduce(reduction.kind, {own}, sharing)[0];
    when(equal(lane, 0) & less(index, count), [&] { results.store(index, total); });
  });
  barrier();
  return remembering(spec, [=](Scalar index) { return results.load(index, type_for(spec.dtype)); });
}

/// Turns each primitive op into an Array, and each other op into its decomposition.
class ArrayRecorder final : public Recorder {
 public:
  /// Without a launch it only finds out what the function needs.
  ArrayRecorder(Launch* launch, bool is_together) : launch_(launch), is_together_(is_together) {}

  Arrays run(const TensorFunction& function, const Arrays& inputs) {
    Tensors arguments;
    for (const Array& input : inputs) {
      arguments.push_back(add(input));
    }
    const RecorderScope recording(this);
    return arrays_of(function(arguments));
  }

  Tensors record(const Op& op, const Tensors& operands, const Attributes& attributes,
                 const TensorSpecs& results) override {
    const bool has_scalars = std::ranges::all_of(specs_of(operands), fits_a_scalar) &&
                             std::ranges::all_of(results, fits_a_scalar);
    const Call call = {op.name, arrays_of(operands), attributes, results[0]};
    if (const ElementRule rule = element_rule(op.name); rule != nullptr && has_scalars) {
      return {add(remembering(results[0], [=](Scalar index) { return rule(call, index); }))};
    }
    if (const std::optional<Reduction> reduction = as_reduction(call); reduction && has_scalars) {
      return {add(reduced(*reduction, results[0]))};
    }
    if (op.decompose != nullptr && has_scalars) {
      return op.decompose(operands, attributes);
    }
    if (launch_ != nullptr) {
      fail("a GPU kernel cannot compute this ", op.name);
    }
    is_supported_ = false;
    Tensors unknown;
    for (const TensorSpec& result : results) {
      unknown.push_back(add({result, nullptr}));
    }
    return unknown;
  }

  [[nodiscard]] std::optional<int64_t> reduced_elements() const {
    return is_supported_ ? std::optional(reduced_elements_) : std::nullopt;
  }

 private:
  Tensor add(const Array& array) {
    arrays_.push_back(array);
    return TensorAccess::traced(array.spec, 0, arrays_.size() - 1);
  }

  [[nodiscard]] Arrays arrays_of(const Tensors& tensors) const {
    Arrays arrays;
    for (const Tensor& x : tensors) {
      arrays.push_back(x.is_traced() ? arrays_[TensorAccess::slot(x)]
                                     : remembering(x.spec(), [x, launch = launch_](Scalar index) {
                                         return launch->look_up(x, index);
                                       }));
    }
    return arrays;
  }

  Array reduced(const Reduction& reduction, const TensorSpec& spec) {
    reduced_elements_ += element_count(spec.shape);
    if (is_together_) {
      return reduced_together(*launch_, reduction, spec);
    }
    return remembering(
        spec, [=](Scalar index) { return partial_result(reduction, spec.dtype, index, 0, 1); });
  }

  Launch* launch_;
  bool is_together_;
  Arrays arrays_;
  int64_t reduced_elements_ = 0;
  bool is_supported_ = true;
};

}  // namespace

Array window_of(const Buffer& buffer, const Shape& shape, Scalar first) {
  return {{shape, buffer.dtype()}, [=](Scalar index) { return buffer[first + index]; }};
}

Arrays evaluate_alone(Launch& launch, const TensorFunction& function, const Arrays& inputs) {
  return ArrayRecorder(&launch, false).run(function, inputs);
}

Arrays evaluate_together(Launch& launch, const TensorFunction& function, const Arrays& inputs) {
  return ArrayRecorder(&launch, true).run(function, inputs);
}

Scalar evaluate_scalar(Launch& launch, const TensorFunction& function, const Scalars& inputs) {
  Arrays arrays;
  for (const Scalar input : inputs) {
    arrays.push_back({{{}, DType::kF32}, [input](Scalar) { return input; }});
  }
  return evaluate_alone(launch, function, arrays)[0].at(0);
}

std::optional<int64_t> reduced_elements(const TensorFunction& function, const TensorSpecs& inputs) {
  Arrays arrays;
  for (const TensorSpec& input : inputs) {
    arrays.push_back({input, nullptr});
  }
  ArrayRecorder recorder(nullptr, false);
  recorder.run(function, arrays);
  return recorder.reduced_elements();
}

Scalar word_of(const Array& array, Scalar word) {
  const int64_t bits = 8 * size_of(array.spec.dtype);
  const int64_t last = element_count(array.spec.shape) - 1;
  Scalar joined = 0;
  for (int64_t i = 0; i < 32 / bits; ++i) {
    const Scalar element = array.at(minimum(word * (32 / bits) + i, last));
    const Scalar stored = stored_bits({element, array.spec.dtype});
    joined = joined | ((stored & ((int64_t{1} << bits) - 1)) << (i * bits));
  }
  return joined;
}

void store_together(Launch& launch, const Array& array, const Buffer& buffer, Scalar index) {
  const int64_t count = element_count(array.spec.shape);
  if (const int64_t bytes = count * size_of(array.spec.dtype); bytes % 4 == 0) {
    launch.distribute(bytes / 4, [&](Scalar word) {
      buffer.store(index * (bytes / 4) + word, word_of(array, word));
    });
    return;
  }
  launch.distribute(count, [&](Scalar element) {
    buffer.store_narrow(index * count + element, {array.at(element), array.spec.dtype});
  });
}

}  // namespace packlane::gpu
