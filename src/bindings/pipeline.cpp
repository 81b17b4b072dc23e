#include <algorithm>

#include "base/text.h"
#include "bindings/bindings.h"
#include "graph/drawing.h"
#include "backends/cpu/host.h"
#include "pipeline/eager.h"
#include "pipeline/plan.h"
#include "pipeline/verify.h"

namespace packlane::bindings {
namespace {

using Path = std::filesystem::path;

template <class Enum>
Enum choice(std::string_view option, std::string_view word,
            const std::vector<std::string_view>& words) {
  const auto place = std::ranges::find(words, word);
  if (place == words.end()) {
    fail(option, " must be one of ", join(words), ", not ", in_quotes(word));
  }
  return static_cast<Enum>(place - words.begin());
}

void bind_options(nb::module_& module) {
  const auto make = [](CompileOptions* self, const std::string& target,
                       const std::optional<std::string>& kernels, const std::string& profile,
                       std::optional<int64_t> context, const std::string& cache_type_k,
                       const std::string& cache_type_v, bool strict,
                       const std::optional<std::string>& block_order, const std::string& weights,
                       int64_t inline_limit, bool encodings_on_types, bool quant_types,
                       const std::optional<Path>& dump_passes, int64_t slots, int64_t shard) {
    CompileOptions options = {.target = target,
                              .profile = profile,
                              .context = context,
                              .cache_type_k = cache_type_k,
                              .cache_type_v = cache_type_v,
                              .strict = strict,
                              .quant_types = quant_types,
                              .dump_passes = dump_passes,
                              .slots = slots,
                              .shard = shard};
    if (kernels) {
      options.kernels = choice<KernelChoice>("kernels", *kernels, {"tuned", "portable"});
    }
    if (block_order) {
      options.block_order = BlockOrder::parse(*block_order);
    }
    options.emit = {
        choice<WeightPlacement>("weights", weights, {"archive", "inline", "by-size", "arguments"}),
        inline_limit, encodings_on_types};
    new (self) CompileOptions(std::move(options));
  };
  const CompileOptions defaults;
  nb::class_<CompileOptions>(module, "CompileOptions")
      .def("__init__", make, nb::kw_only(), nb::arg("target") = defaults.target,
           nb::arg("kernels") = nb::none(), nb::arg("profile") = defaults.profile,
           nb::arg("context") = nb::none(), nb::arg("cache_type_k") = defaults.cache_type_k,
           nb::arg("cache_type_v") = defaults.cache_type_v, nb::arg("strict") = false,
           nb::arg("block_order") = nb::none(), nb::arg("weights") = "archive",
           nb::arg("inline_limit") = defaults.emit.inline_limit,
           nb::arg("encodings_on_types") = false, nb::arg("quant_types") = false,
           nb::arg("dump_passes") = nb::none(), nb::arg("slots") = defaults.slots,
           nb::arg("shard") = defaults.shard);
}

nb::list signature_to_python(const TensorSpecs& specs) {
  nb::list values;
  for (const TensorSpec& spec : specs) {
    nb::dict value;
    value["shape"] = spec.shape;
    value["dtype"] = name_of(spec.dtype);
    values.append(value);
  }
  return values;
}

nb::dict entry_points_of(const StableHloModule& module) {
  nb::dict entries;
  for (const EntryPoint& entry : module.entry_points) {
    nb::dict signature;
    signature["inputs"] = signature_to_python(entry.inputs);
    signature["weight_arguments"] = entry.weight_arguments;
    signature["state_arguments"] = entry.state_arguments;
    signature["outputs"] = signature_to_python(entry.outputs);
    entries[to_python(entry.name)] = signature;
  }
  return entries;
}

nb::dict kernel_work_of(const StableHloModule& module) {
  nb::dict kernels;
  for (const auto& [name, work] : module.kernel_work) {
    nb::dict entry;
    entry["description"] = work.description;
    entry["weight_bytes"] = work.weight_bytes;
    entry["weight_elements"] = work.weight_elements;
    kernels[to_python(name)] = entry;
  }
  return kernels;
}

void bind_compiler(nb::module_& module) {
  nb::class_<StableHloModule>(module, "Module")
      .def_ro("iree_flags", &StableHloModule::iree_flags)
      .def("entry_points", entry_points_of)
      .def("kernel_work", kernel_work_of)
      .def("tensors",
           [](const StableHloModule& self) {
             nb::dict tensors;
             for (const auto& [name, spec] : self.tensors) {
               tensors[to_python(name)] = to_python(spec);
             }
             return tensors;
           })
      .def("write_text",
           [](const StableHloModule& self, const Path& folder) { write_module_text(self, folder); })
      .def(
          "write_archive",
          [](const StableHloModule& self, const Path& path, const ProgressCallback& progress) {
            write_archive(path, self.parameters, progress);
          },
          WithoutGil());

  nb::class_<Target>(module, "Target")
      .def_ro("name", &Target::name)
      .def_ro("tuned_kernels", &Target::tuned_kernels)
      .def_ro("device", &Target::device)
      .def_ro("instruction_set", &Target::instruction_set)
      .def_prop_ro("order",
                   [](const Target& target) {
                     return target.feed_order.value_or(BlockOrder::row_major()).name();
                   })
      .def_ro("iree_flags", &Target::iree_flags)
      .def("tuned", &Target::tuned);
  nb::class_<CompiledModel>(module, "CompiledModel")
      .def_ro("module", &CompiledModel::module)
      .def_ro("target", &CompiledModel::target)
      .def_ro("architecture", &CompiledModel::architecture)
      .def_ro("context", &CompiledModel::context)
      .def_ro("trained_context", &CompiledModel::trained_context)
      .def_ro("pooling", &CompiledModel::pooling)
      .def_ro("report", &CompiledModel::report);

  nb::class_<ModelProgram>(module, "ModelProgram")
      .def("__init__",
           [](ModelProgram* self, const GgufFile& file, const CompileOptions& options) {
             new (self) ModelProgram(file, options, ModelProgram::Weights::kUnread);
           })
      .def_prop_ro("target", &ModelProgram::target)
      .def_prop_ro("context", &ModelProgram::context)
      .def_prop_ro("vocabulary", [](const ModelProgram& self) { return self.shape().vocabulary; })
      .def(
          "eager_result",
          [](const ModelProgram& self, const std::vector<int32_t>& tokens) {
            return eager_result(self, tokens).to_floats();
          },
          WithoutGil());

  module.def("compile_model", compile_model, WithoutGil());
  module.def("find_target", TargetOptimizers::find);
  module.def("target_names", TargetOptimizers::names);
  module.def("host_can_run", host_can_run);
  module.def("draw_layer", [](const GgufFile& file, const CompileOptions& options) {
    const ModelProgram program(file, options);
    Graph graph = program.encoder() ? program.prefill(program.context()) : program.decode();
    return draw_graph(program.resolve(std::move(graph)).graph(), "blk.0.");
  });
}

void bind_plan(nb::module_& module) {
  nb::class_<MemoryPlan>(module, "MemoryPlan")
      .def_ro("context", &MemoryPlan::context)
      .def_ro("scratch_bytes", &MemoryPlan::scratch_bytes)
      .def_rw("runtime_bytes", &MemoryPlan::runtime_bytes)
      .def_prop_ro("cache_bytes",
                   [](const MemoryPlan& plan) { return plan.cache_bytes(plan.context); })
      .def_prop_ro("weight_bytes", &MemoryPlan::weight_bytes)
      .def_prop_ro("total_bytes", &MemoryPlan::total_bytes)
      .def("shortfall", &MemoryPlan::shortfall)
      .def("weights", [](const MemoryPlan& plan) {
        nb::dict weights;
        for (const WeightDecision& weight : plan.weights) {
          weights[to_python(weight.spec.identity().value_or(""))] = to_python(weight.spec);
        }
        return weights;
      });
  module.def("plan_memory", plan_memory);
}

void bind_verifier(nb::module_& module) {
  module.def("eager_logits", [](const GgufFile& file, const CompileOptions& options,
                                const std::vector<int32_t>& tokens) {
    return eager_logits(file, options, tokens).to_floats();
  });
  nb::class_<Comparison>(module, "Comparison")
      .def_ro("layer", &Comparison::layer)
      .def_ro("op", &Comparison::op)
      .def_ro("error", &Comparison::error)
      .def_ro("tolerance", &Comparison::tolerance)
      .def_prop_ro("diverges", &Comparison::diverges);
  nb::class_<Verifier>(module, "Verifier")
      .def(nb::init<const GgufFile&, const CompileOptions&>())
      .def_prop_ro("probe", &Verifier::probe)
      .def("run", [](const Verifier& verifier, const nb::callable& call, Executor& model) {
        const auto invoke = [&call](const std::string& function,
                                    const std::vector<std::vector<int32_t>>& arguments) {
          std::vector<std::vector<float>> results;
          for (const FloatArray& array :
               nb::cast<std::vector<FloatArray>>(call(function, arguments))) {
            results.emplace_back(array.data(), array.data() + array.size());
          }
          return results;
        };
        return verifier.run(invoke, model);
      });
}

}  // namespace

void bind_pipeline(nb::module_& module) {
  bind_options(module);
  bind_compiler(module);
  bind_plan(module);
  bind_verifier(module);
}

}  // namespace packlane::bindings
