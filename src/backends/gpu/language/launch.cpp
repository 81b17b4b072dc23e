#include "backends/gpu/language/launch.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "base/arithmetic.h"
#include "hlo/module_writer.h"
#include "packlane/tensor/ops.h"
#include "tensor/arrays.h"

namespace packlane::gpu {
namespace {

/// Vulkan promises no more along an axis.
constexpr int64_t kMostWorkgroups = 65535;
/// A reduction passes this many values through shared memory at a time, from this many threads.
constexpr size_t kValuesAtOnce = 4;
constexpr int64_t kThreadsAtOnce = 16;

Scalar hardware_id(const std::string& query, int64_t count) {
  Code& code = Code::active();
  return count == 1 ? Scalar(0)
                    : code.hoisted({"arith.index_castui $0 : index to i32",
                                    {code.hoisted({query})},
                                    Type::kInt,
                                    {0, count - 1}});
}

/// The value of the thread whose number differs from this one's in the bit `distance`.
Scalar swapped(Scalar value, int64_t distance) {
  Code& code = Code::active();
  const std::string_view type = mlir_type(value->type);
  if (code.profile().codegen == Codegen::kSpirv) {
    return code.fresh({text("spirv.GroupNonUniformShuffleXor <Subgroup> $0, $1 : ", type, ", i32"),
                       {value, distance},
                       value->type});
  }
  return code.defined(code.effect(text("%@, %@_is_valid = gpu.shuffle xor $0, $1, $2 : ", type),
                                  {value, distance, code.profile().subgroup}),
                      value->type);
}

/// Shifts a signed byte out of one of four words, which is faster than a load.
Scalar small_look_up(const std::vector<int32_t>& items, Scalar index) {
  std::array<uint32_t, 4> words = {};
  for (size_t i = 0; i < items.size(); ++i) {
    words.at(i / 4) |= static_cast<uint32_t>(items[i] & 0xff) << (i % 4 * 8);
  }
  const Scalar is_odd = less(0, index & 4);
  const Scalar word = select(less(index, 8), select(is_odd, words[1], words[0]),
                             select(is_odd, words[3], words[2]));
  const Scalar item = signed_field(word >> ((index & 3) << 3), 0, 8);
  const auto [low, high] = std::ranges::minmax(items);
  return clamp(item, low, high);
}

/// A vector of the same elements that fills its last word, or else the spec itself. A driver may
/// refuse to read or write a word that is only partly within its binding.
TensorSpec in_whole_words(const TensorSpec& spec) {
  const DType dtype = spec.is_packed() ? DType::kI8 : spec.dtype;
  return spec.stored_bytes() % 4 == 0
             ? spec
             : TensorSpec{{round_up(spec.stored_bytes(), 4) / size_of(dtype)}, dtype};
}

/// Copies between a tensor and its form in whole words, in either direction.
SsaValue resized(ConversionContext& context, const SsaValue& x, const TensorSpec& spec) {
  if (x.spec.stored_bytes() == spec.stored_bytes()) {
    return x;
  }
  const bool grows = spec.stored_bytes() > x.spec.stored_bytes();
  const DType dtype = (grows ? spec : x.spec).dtype;
  const TensorSpec flat = {{(grows ? x.spec : spec).stored_bytes() / size_of(dtype)}, dtype};
  const auto emit = [&context](const TensorSpec& result, const auto&... parts) {
    return context.emit(text(parts...), {result})[0];
  };
  const auto reshaped = [&](const SsaValue& value, const TensorSpec& to) {
    return emit(to, "flow.tensor.reshape ", value.name, " : ", context.type_of(value.spec), " -> ",
                context.type_of(to));
  };
  const SsaValue zero = emit({}, "arith.constant 0 : index");
  if (grows) {
    const SsaValue room = emit(spec, "flow.tensor.empty : ", context.type_of(spec));
    return emit(spec, "flow.tensor.update ", reshaped(x, flat).name, ", ", room.name, "[",
                zero.name, "] : ", context.type_of(flat), " -> ", room.name, " as ",
                context.type_of(spec));
  }
  const SsaValue count = emit({}, "arith.constant ", flat.shape[0], " : index");
  return reshaped(emit(flat, "flow.tensor.slice ", x.name, "[", zero.name, " for ", count.name,
                       "] : ", context.type_of(x.spec), " -> ", context.type_of(flat)),
                  spec);
}

}  // namespace

const Profile& profile_of(const ConversionContext& context) {
  return find_profile(context.module().instruction_set());
}

Launch::Launch(ConversionContext& context, const Shape& grid, int64_t threads)
    : context_(context),
      code_(profile_of(context)),
      threads_(threads > 0 ? threads : code_.profile().threads) {
  const int64_t count = element_count(grid);
  rows_ = divide_up(count, kMostWorkgroups);
  columns_ = divide_up(count, rows_);
  Scalar number = hardware_id("stream.dispatch.workgroup.id[0] : index", columns_) +
                  hardware_id("stream.dispatch.workgroup.id[1] : index", rows_) * columns_;
  has_spare_workgroups_ = rows_ * columns_ > count;
  if (has_spare_workgroups_) {
    code_.effect("scf.if $0 {", {less(number, count)});
  }
  for (const int64_t size : grid) {
    workgroup_.push_back(number % size);
    number = number / size;
  }
}

Scalar Launch::thread() const {
  return hardware_id("gpu.thread_id x", threads_);
}

Buffer Launch::bind(Access access, const SsaValue& value, std::optional<Tensor> table) {
  const Scalar argument = code_.hoisted(
      {.pattern = "", .operands = {bindings_.size()}, .name = text("%binding", bindings_.size())});
  bindings_.push_back({argument, access, value, std::move(table)});
  return {argument, value.spec, access != Access::kRead};
}

Buffer Launch::read(const SsaValue& value) {
  for (const Binding& known : bindings_) {
    if (known.access == Access::kRead && known.value.name == value.name) {
      return {known.argument, value.spec, false};
    }
  }
  return bind(Access::kRead, value);
}

Buffer Launch::write(const TensorSpec& spec) {
  return bind(Access::kWrite, {"", spec});
}

Buffer Launch::update(const SsaValue& value) {
  return bind(Access::kUpdate, value);
}

Scalar Launch::look_up(const Tensor& table, Scalar index) {
  const RecorderScope eager(nullptr);
  const Type type = type_for(table.dtype());
  const std::vector<float> floats = cast(table, DType::kF32).to_floats();
  const bool is_whole = type != Type::kFloat || std::ranges::all_of(floats, [](float item) {
                          return item == std::trunc(item) && std::abs(item) < 128 &&
                                 (item != 0 || !std::signbit(item));
                        });
  const Tensor words =
      is_whole ? cast(table, DType::kI32) : bitcast(cast(table, DType::kF32), DType::kI32);
  const std::vector<int32_t> items = words.to_ints();
  const auto [low, high] = std::ranges::minmax(items);
  const Scalar item = [&, range = Interval{low, high}] {
    if (index->constant || range.low == range.high) {
      return Scalar(items.at(index->constant ? index->range.low : 0));
    }
    if (items.size() <= 16 && range.is_within(-128, 127)) {
      return small_look_up(items, index);
    }
    const TensorSpec spec = {{std::ssize(items)}, DType::kI32};
    const auto known = std::ranges::find_if(bindings_, [&](const Binding& binding) {
      return binding.table && binding.table->to_ints() == items;
    });
    return (known != bindings_.end() ? Buffer(known->argument, spec, false)
                                     : bind(Access::kRead, {"", spec}, words))
        .word(index, range);
  }();
  if (type == Type::kFloat) {
    return is_whole ? to_float(item) : bits_as(type, item);
  }
  return type == Type::kBool ? less(0, item) : item;
}

SharedWords Launch::share(int64_t words) {
  shared_words_.push_back(words);
  return {words, shared_words_.size()};
}

void Launch::distribute(int64_t count, const std::function<void(Scalar)>& body) const {
  if (count <= threads_) {
    when(less(thread(), count), [&] { body(minimum(thread(), count - 1)); });
  } else {
    loop(thread(), count, threads_, body);
  }
}

Scalars Launch::reduce(std::string_view op, Scalars values, int64_t count, int64_t stride) {
  const auto combine = [op](Scalar a, Scalar b) {
    return apply_elementwise(op, {{a, DType::kF32}, {b, DType::kF32}}).value;
  };
  for (; count > 1 && stride < profile().subgroup; count /= 2, stride *= 2) {
    for (Scalar& value : values) {
      value = combine(value, swapped(value, stride));
    }
  }
  if (count > 1 && !partial_results_) {
    partial_results_ = share(threads_ * int64_t{kValuesAtOnce});
  }
  while (count > 1) {
    const SharedWords partial = partial_results_.value();
    const int64_t width = std::min(count, kThreadsAtOnce);
    const Scalar first_thread = thread() - thread() / stride % width * stride;
    for (size_t first = 0; first < values.size(); first += kValuesAtOnce) {
      const std::span some =
          std::span(values).subspan(first, std::min(kValuesAtOnce, values.size() - first));
      for (int64_t i = 0; i < std::ssize(some); ++i) {
        partial.store(thread() + i * threads_, some[i]);
      }
      barrier();
      const auto of_thread = [&](Scalar other) {
        Scalars own;
        for (const Scalar value : some) {
          own.push_back(
              partial.load(first_thread + other * stride + own.size() * threads_, value->type));
        }
        return own;
      };
      const auto take_next = [&](Scalar other, const Scalars& so_far) {
        Scalars next = of_thread(other);
        std::ranges::transform(so_far, next, next.begin(), combine);
        return next;
      };
      std::ranges::copy(loop(1, width, 1, of_thread(0), take_next), some.begin());
      barrier();
    }
    count /= width;
    stride *= width;
  }
  return values;
}

std::string Launch::executable(const std::string& name, const std::string& function) const {
  return text("  stream.executable private @", name, " {\n",
              "    stream.executable.export public @", name,
              " workgroups() -> (index, index, index) {\n", "      %x = arith.constant ", columns_,
              " : index\n", "      %y = arith.constant ", rows_, " : index\n",
              "      %z = arith.constant 1 : index\n",
              "      stream.return %x, %y, %z : index, index, index\n    }\n",
              "    builtin.module {\n      func.func @", name, function, "    }\n  }\n");
}

SsaValues Launch::finish(std::string_view name, std::optional<KernelWork> work) {
  if (has_spare_workgroups_) {
    code_.effect("}");
  }
  if (const int64_t bytes = 4 * std::reduce(shared_words_.begin(), shared_words_.end());
      bytes > profile().shared_bytes) {
    fail("its kernel needs ", bytes, " bytes of workgroup memory, and the target has ",
         profile().shared_bytes);
  }
  const std::vector<bool> is_live = code_.live();
  // The kernel's arguments are the operands, and then the results that are not also operands.
  std::array<std::vector<std::string>, 2> arguments;
  SsaValues operands;
  TensorSpecs results;
  std::vector<std::string> result_types;
  for (Binding& binding : bindings_) {
    if (binding.access == Access::kRead && !is_live[binding.argument->id]) {
      continue;
    }
    SsaValue& value = binding.value;
    if (value.spec.stored_bytes() > profile().binding_bytes) {
      fail("a tensor of ", to_string(value.spec), " takes ", size_text(value.spec.stored_bytes()),
           ", and this target binds at most ", size_text(profile().binding_bytes),
           "; use a smaller context, fewer slots, or for Vulkan the target vulkan:desktop");
    }
    const std::string type = context_.type_of(in_whole_words(value.spec));
    if (binding.table) {
      const std::string items = mlir_elements(elements<std::byte>(*binding.table), value.spec);
      value = context_.emit(text("stablehlo.constant ", items, " : ", type), {value.spec})[0];
    }
    const bool is_operand = binding.access != Access::kWrite;
    arguments.at(is_operand ? 0 : 1).push_back(binding.argument->name + ": !stream.binding");
    if (is_operand) {
      operands.push_back(resized(context_, value, in_whole_words(value.spec)));
    }
    if (binding.access != Access::kRead) {
      results.push_back(value.spec);
      result_types.push_back(is_operand ? operands.back().name : type);
    }
  }
  std::ranges::copy(arguments[1], std::back_inserter(arguments[0]));
  const std::string function = text("(", join(arguments[0]), ") attributes {translation_info = ",
                                    "#iree_codegen.translation_info<pipeline = #iree_gpu.",
                                    profile().codegen == Codegen::kSpirv ? "spirv_" : "",
                                    "pipeline<BaseLowering> workgroup_size = [", threads_,
                                    ", 1, 1]>} {\n", code_.text(), "        return\n      }\n");
  const std::string symbol = context_.module().symbol_for(
      executable("", function), text("packlane_", name),
      [&](const std::string& own) { return executable(own, function); });
  if (work) {
    context_.module().note_work(symbol, std::move(*work));
  }
  // Otherwise IREE joins bindings into one whose range is their whole buffer.
  context_.module().use_own_kernels("", "--iree-scheduling-optimize-bindings=false");
  SsaValues values =
      context_.emit(text("flow.dispatch @", symbol, "::@", symbol, "(", mlir_operands(operands),
                         ") : (", context_.module().types().types_of(specs_of(operands)), ") -> (",
                         join(result_types), ")"),
                    results);
  for (size_t i = 0; i < values.size(); ++i) {
    values[i] = resized(context_, {values[i].name, in_whole_words(results[i])}, results[i]);
  }
  return values;
}

}  // namespace packlane::gpu
