#include "backends/cpu/dispatch.h"

#include "backends/cpu/objects.h"
#include "base/text.h"
#include "hlo/module_writer.h"

namespace packlane::cpu {
namespace {

/// Adds the named object of the module's instruction set to the module, and gives its path there.
std::string link_kernel_object(ConversionContext& context, const std::string& name) {
  std::string path = text("kernels/", name, ".o");
  context.module().link_object(path, kernel_object(context.module().instruction_set(), name));
  return path;
}

/// Asks the device once how many workers it has. Being immutable, the answer can size dispatches
/// without stopping IREE from recording each function's commands only once.
constexpr std::string_view kWorkerCountDefinition =
    R"(  util.global private @packlane.workers : index
  util.initializer {
    %first = arith.constant 0 : index
    %device = hal.devices.get %first : !hal.device
    %known, %workers = hal.device.query<%device : !hal.device> key("hal.dispatch" :: "concurrency") : i1, index = 1 : index
    util.global.store %workers, @packlane.workers : index
    util.return
  }
)";

}  // namespace

bool is_for_amx(const ConversionContext& context, int64_t rows,
                const std::optional<SsaValue>& span) {
  return context.module().backend().has_prompt_core && rows > 1 && span &&
         span->spec.shape != BatchShape{rows, BatchKind::kAnySlots}.span_spec().shape;
}

std::string Dispatch::define(std::string_view operation) {
  std::string value = text("%", values_++);
  body_ += text("        ", value, " = ", operation, "\n");
  return value;
}

std::string Dispatch::number(uint64_t value) {
  if (!numbers_.contains(value)) {
    numbers_.emplace(value,
                     define(text("arith.constant ", static_cast<int64_t>(value), " : index")));
  }
  return numbers_.at(value);
}

Address Dispatch::new_address(std::string value) {
  addresses_.push_back(std::move(value));
  return Address(Address::kTag | (addresses_.size() - 1) << Address::kOffsetBits);
}

std::string Dispatch::word_value(uint64_t word) {
  if (word < Address::kTag) {
    return define(text("arith.constant ", static_cast<int64_t>(word), " : i64"));
  }
  std::string address = addresses_.at((word - Address::kTag) >> Address::kOffsetBits);
  if (const uint64_t offset = word % (uint64_t{1} << Address::kOffsetBits); offset > 0) {
    address = define(text("arith.addi ", address, ", ", number(offset), " : index"));
  }
  return define(text("arith.index_castui ", address, " : index to i64"));
}

Address Dispatch::address_of(const std::string& binding) {
  // IREE may put several tensors in one binding, so the address is a base plus an offset.
  const std::string view = define(text("stream.binding.subspan ", binding, "[", number(0),
                                       "] : !stream.binding -> memref<1xi8>"));
  body_ += text("        ", binding, ".view:4 = iree_codegen.extract_strided_metadata ", view,
                " : memref<1xi8> -> memref<i8>, index, index, index\n");
  const std::string base = define(
      text("memref.extract_aligned_pointer_as_index ", binding, ".view#0 : memref<i8> -> index"));
  return new_address(define(text("arith.addi ", base, ", ", binding, ".view#1 : index")));
}

Address Dispatch::read(const std::optional<SsaValue>& tensor) {
  if (!tensor) {
    return {};
  }
  operands_.push_back(*tensor);
  return address_of(text("%in", operands_.size() - 1));
}

Address Dispatch::write(const TensorSpec& result) {
  results_.push_back(result);
  result_types_.push_back(context_.type_of(result));
  return address_of(text("%out", new_results_++));
}

Address Dispatch::update(const SsaValue& tensor) {
  results_.push_back(tensor.spec);
  result_types_.push_back(tensor.name);
  return read(tensor);
}

Address Dispatch::scratch(int64_t bytes) {
  const std::string type = text("memref<", bytes, "xi8>");
  const std::string memory = define("memref.alloca() alignment = 64 : " + type);
  return new_address(
      define(text("memref.extract_aligned_pointer_as_index ", memory, " : ", type, " -> index")));
}

kernels::Tokens Dispatch::tokens(int64_t rows, const std::optional<SsaValue>& span) {
  if (!span) {
    return {as_size(rows), nullptr};
  }
  // As an operand and not a constant, it lets batches of any size share their executables.
  counts_.push_back(rows);
  return {new_address(text("%count", counts_.size() - 1)).word_, read(span)};
}

kernels::Sequences Dispatch::sequences(const BatchShape& batch, const SsaValue& span) {
  return {tokens(batch.rows, span), static_cast<kernels::SpanKind>(batch.kind),
          as_size(batch.slots)};
}

void Dispatch::call_function(const std::string& object, const std::string& function,
                             const std::vector<uint64_t>& words) {
  const std::string type = text("memref<", words.size(), "xi64>");
  const std::string memory = define("memref.alloca() alignment = 8 : " + type);
  for (size_t i = 0; i < words.size(); ++i) {
    const std::string value = word_value(words[i]);
    const std::string place = number(i);
    body_ += text("        memref.store ", value, ", ", memory, "[", place, "] : ", type, "\n");
  }
  const std::string arguments =
      define(text("memref.extract_aligned_pointer_as_index ", memory, " : ", type, " -> index"));
  objects_.insert(object);
  declarations_.insert(text("      func.func private @packlane_", function,
                            "(index, index, index) attributes {hal.import.static}\n"));
  body_ += text("        func.call @packlane_", function, "(", arguments,
                ", %group, %groups) : (index, index, index) -> ()\n");
}

std::string Dispatch::executable(const std::string& name, int64_t groups_per_worker) {
  std::vector<std::string> objects;
  objects_.insert("freestanding");
  objects.reserve(objects_.size());
  for (const std::string& object : objects_) {
    objects.push_back(text("#hal.executable.object<{path = ",
                           mlir_string(link_kernel_object(context_, object)), "}>"));
  }
  std::vector<std::string> bindings;
  bindings.reserve(counts_.size() + operands_.size() + new_results_);
  for (size_t i = 0; i < counts_.size(); ++i) {
    bindings.push_back(text("%count", i, ": index"));
  }
  for (size_t i = 0; i < operands_.size() + new_results_; ++i) {
    const std::string binding =
        i < operands_.size() ? text("%in", i) : text("%out", i - operands_.size());
    bindings.push_back(binding + ": !stream.binding");
  }
  return text("  stream.executable private @", name,
              " attributes {hal.executable.objects = #hal.executable.objects<{\n",
              R"(      #hal.executable.target<"llvm-cpu", "embedded-elf-)",
              context_.module().instruction_set().starts_with("neon") ? "arm_64" : "x86_64",
              R"("> = [)", join(objects), "]}>} {\n", "    stream.executable.export public @", name,
              " workgroups(%workers: index) -> (index, index, index) {\n",
              "      %one = arith.constant 1 : index\n", "      %each = arith.constant ",
              groups_per_worker, " : index\n",
              "      %shares = arith.muli %workers, %each : index\n",
              "      %groups = arith.maxui %shares, %one : index\n",
              "      stream.return %groups, %one, %one : index, index, index\n", "    }\n",
              "    builtin.module {\n", join(declarations_, ""), "      func.func @", name, "(",
              join(bindings), ") {\n", "        %group = stream.dispatch.workgroup.id[0] : index\n",
              "        %groups = stream.dispatch.workgroup.count[0] : index\n", body_,
              "        return\n      }\n    }\n  }\n");
}

SsaValues Dispatch::emit(std::string_view stem, int64_t groups_per_worker,
                         const std::optional<KernelWork>& work) {
  const std::string name = context_.module().symbol_for(
      executable("", groups_per_worker), text("packlane_", stem),
      [&](const std::string& symbol) { return executable(symbol, groups_per_worker); });
  // The limit is the power of two above kMaxScratchBytes.
  context_.module().use_own_kernels(kWorkerCountDefinition,
                                    "--iree-llvmcpu-stack-allocation-limit=64kib");
  if (work) {
    context_.module().note_work(name, *work);
  }
  std::vector<std::string> names;
  std::vector<std::string> operand_types;
  for (const int64_t count : counts_) {
    names.push_back(
        context_.emit(text("arith.constant ", count, " : index"), {TensorSpec{}})[0].name);
    operand_types.emplace_back("index");
  }
  for (const SsaValue& operand : operands_) {
    names.push_back(operand.name);
    operand_types.push_back(context_.type_of(operand.spec));
  }
  const SsaValue workers =
      context_.emit("util.global.load @packlane.workers : index", {TensorSpec{}})[0];
  return context_.emit(
      text("flow.dispatch @", name, "::@", name, "[", workers.name, "](", join(names), ") : (",
           join(operand_types), ") -> (", join(result_types_), ")"),
      results_);
}

}  // namespace packlane::cpu
