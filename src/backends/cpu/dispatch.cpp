#include "backends/cpu/dispatch.h"

#include "base/text.h"
#include "hlo/module_writer.h"
#include "kernels/abi/objects.h"

namespace packlane {

Dispatch::Argument Dispatch::define(std::string_view operation, std::string_view type) {
  Argument value = {text("%", values_++), type};
  body_ += text("        ", value.name, " = ", operation, "\n");
  return value;
}

Dispatch::Argument Dispatch::number(int64_t value) {
  if (!numbers_.contains(value)) {
    numbers_.emplace(value, define(text("arith.constant ", value, " : index")));
  }
  return numbers_.at(value);
}

Dispatch::Argument Dispatch::real(double value) {
  return define(text("arith.constant ", mlir_float(static_cast<float>(value)), " : f32"), "f32");
}

Dispatch::Argument Dispatch::address_of(const std::string& binding) {
  // IREE may put several tensors in one binding, so the address is a base plus an offset.
  const Argument view = define(text("stream.binding.subspan ", binding, "[", number(0).name,
                                    "] : !stream.binding -> memref<1xi8>"));
  body_ += text("        ", binding, ".view:4 = iree_codegen.extract_strided_metadata ", view.name,
                " : memref<1xi8> -> memref<i8>, index, index, index\n");
  const Argument base = define(
      text("memref.extract_aligned_pointer_as_index ", binding, ".view#0 : memref<i8> -> index"));
  return define(text("arith.addi ", base.name, ", ", binding, ".view#1 : index"));
}

Dispatch::Argument Dispatch::read(const std::optional<SsaValue>& tensor) {
  if (!tensor) {
    return number(0);
  }
  operands_.push_back(*tensor);
  return address_of(text("%in", operands_.size() - 1));
}

Dispatch::Argument Dispatch::write(const TensorSpec& result) {
  results_.push_back(result);
  result_types_.push_back(context_.type_of(result));
  return address_of(text("%out", new_results_++));
}

Dispatch::Argument Dispatch::update(const SsaValue& tensor) {
  results_.push_back(tensor.spec);
  result_types_.push_back(tensor.name);
  return read(tensor);
}

Dispatch::Argument Dispatch::scratch(int64_t bytes) {
  const std::string type = text("memref<", bytes, "xi8>");
  const Argument memory = define("memref.alloca() alignment = 64 : " + type);
  return define(
      text("memref.extract_aligned_pointer_as_index ", memory.name, " : ", type, " -> index"));
}

Dispatch::Argument Dispatch::advanced(const Argument& address, int64_t bytes) {
  return bytes == 0
             ? address
             : define(text("arith.addi ", address.name, ", ", number(bytes).name, " : index"));
}

void Dispatch::call(const std::string& object, const std::string& function,
                    const std::vector<Argument>& arguments) {
  std::vector<std::string_view> names;
  std::vector<std::string_view> types;
  for (const Argument& argument : arguments) {
    names.emplace_back(argument.name);
    types.push_back(argument.type);
  }
  objects_.insert(object);
  declarations_.insert(text("      func.func private @", function, "(", join(types),
                            ") attributes {hal.import.static}\n"));
  body_ +=
      text("        func.call @", function, "(", join(names), ") : (", join(types), ") -> ()\n");
}

void Dispatch::call_share(const std::string& object, const std::string& function,
                          std::vector<Argument> arguments) {
  arguments.insert(arguments.end(), {{"%group"}, {"%groups"}});
  call(object, function, arguments);
}

std::string Dispatch::executable(const std::string& name, int64_t groups_per_worker) {
  std::vector<std::string> objects;
  objects_.insert("freestanding");
  objects.reserve(objects_.size());
  for (const std::string& object : objects_) {
    objects.push_back(text("#hal.executable.object<{path = ",
                           mlir_string(context_.module().link_object(object)), "}>"));
  }
  std::vector<std::string> bindings;
  for (size_t i = 0; i < operands_.size() + new_results_; ++i) {
    const std::string binding =
        i < operands_.size() ? text("%in", i) : text("%out", i - operands_.size());
    bindings.push_back(binding + ": !stream.binding");
  }
  return text("  stream.executable private @", name,
              " attributes {hal.executable.objects = #hal.executable.objects<{\n",
              R"(      #hal.executable.target<"llvm-cpu", ")", kernels::kExecutableFormat,
              R"("> = [)", join(objects), "]}>} {\n", "    stream.executable.export public @", name,
              " workgroups(%workers: index) -> (index, index, index) {\n",
              "      %one = arith.constant 1 : index\n", "      %each = arith.constant ",
              groups_per_worker, " : index\n",
              "      %groups = arith.muli %workers, %each : index\n",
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
  if (work) {
    context_.module().note_work(name, *work);
  }
  std::vector<std::string> operand_types;
  for (const SsaValue& operand : operands_) {
    operand_types.push_back(context_.type_of(operand.spec));
  }
  const SsaValue workers =
      context_.emit("util.global.load @packlane.workers : index", {TensorSpec{}})[0];
  return context_.emit(
      text("flow.dispatch @", name, "::@", name, "[", workers.name, "](", mlir_operands(operands_),
           ") : (", join(operand_types), ") -> (", join(result_types_), ")"),
      results_);
}

}  // namespace packlane
