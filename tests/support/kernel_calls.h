// Calls the tuned kernels as a compiled module does: workgroup by workgroup, on plain buffers.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <optional>
#include <set>

#include "backends/cpu/formats.h"
#include "backends/cpu/host.h"
#include "check.h"
#include "kernels/abi/matmul.h"
#include "packlane/passes/passes.h"
#include "packlane/tensor/format.h"

namespace packlane::testing {

/// What output buffers start as, so that a test can tell what a kernel left alone.
inline constexpr float kUntouched = -12345;

/// Under sanitizers, the one instruction set that has been built with them. Otherwise empty.
#ifdef PACKLANE_SANITIZED_SET
inline constexpr std::string_view kSanitizedSet = PACKLANE_SANITIZED_SET;
#else
inline constexpr std::string_view kSanitizedSet;
#endif

/// The kernels of one instruction set.
class KernelLibrary {
 public:
  explicit KernelLibrary(const std::string& instruction_set)
      : handle_(dlopen(("kernels_" + instruction_set + ".so").c_str(), RTLD_NOW | RTLD_LOCAL)) {
    CHECK(handle_ != nullptr);
  }

  template <class Function>
  [[nodiscard]] Function* find(const std::string& name) const {
    void* address = dlsym(handle_, ("packlane_" + name).c_str());
    CHECK(address != nullptr);
    return reinterpret_cast<Function*>(address);
  }

  /// Runs one workgroup after the other. `prefix` is that of a format's kernels.
  template <class Arguments>
  void run(const Arguments& arguments, size_t groups, const std::string& prefix = "") const {
    auto* kernel = find<kernels::Function<Arguments>>(prefix + Arguments::kName);
    for (size_t group = 0; group < groups; ++group) {
      kernel(arguments, group, groups);
    }
  }

 private:
  void* handle_;
};

/// Runs `body` for each instruction set that this CPU has, or for those whose AMX core it can run.
inline void for_each_instruction_set(const std::function<void(const KernelLibrary&)>& body,
                                     bool with_amx = false) {
  std::set<std::string> seen;
  for (const std::string& name : TargetOptimizers::names()) {
    const Target target = TargetOptimizers::find(name);
    const bool is_wanted = kSanitizedSet.empty() || kSanitizedSet == target.instruction_set;
    if (target.tuned_kernels && host_can_run(name) && is_wanted &&
        target.active_backend().has_prompt_core == with_amx &&
        seen.insert(target.instruction_set).second) {
      const check::Context context(target.instruction_set);
      body(KernelLibrary(kSanitizedSet.empty() ? target.instruction_set : "sanitized"));
    }
  }
  if (seen.empty()) {
    SKIP("there are no tuned kernels for this CPU");
  }
}

/// y = combine(norm(x) * transpose(weight) * scale + bias, other)
struct Product {
  Tensor x;
  Tensor weight;
  std::optional<Tensor> norm = {};
  std::optional<Tensor> norm_bias = {};
  std::optional<Tensor> scale = {};
  std::optional<Tensor> bias = {};
  std::optional<Tensor> other = {};
  kernels::Combine combine = kernels::Combine::kNone;
  Activation activation = Activation::kSilu;

  static constexpr float kEpsilon = 0.01F;
};

/// The elements of an f32 tensor from `offset` on, or null.
inline const float* floats_at(const std::optional<Tensor>& tensor, size_t offset = 0) {
  return tensor ? reinterpret_cast<const float*>(tensor->data().bytes().view.data()) + offset
                : nullptr;
}

/// Tests cover both ways of cutting a job by their numbers of groups.
inline kernels::Shares shares_for(size_t groups) {
  return groups > 2 ? kernels::Shares::kTapered : kernels::Shares::kEven;
}

struct FormatCalls {
  const Format& format;
  const KernelLibrary& library;
  std::string prefix;
  /// What the matmul may read beyond its activations.
  size_t slack_bytes = 0;

  /// One token at a time.
  [[nodiscard]] std::vector<float> run_matvec(const Product& product, size_t groups) const {
    const TensorData weight = in_feed_order(product.weight);
    const size_t tokens = product.x.size(0);
    const size_t rows = product.weight.size(0);
    const size_t columns = product.weight.size(1);
    Scratch scratch(kernels::prepared_row_bytes(format.encoding.is_per_element(), columns));
    Scratch y(tokens * rows * sizeof(float));
    for (size_t token = 0; token < tokens; ++token) {
      library.run(kernels::PrepareRow{input_of(product, token), scratch.data()}, 1, prefix);
      const kernels::Product call = {first_byte(weight), scratch.data(), columns,
                                     output_of(product, token, y.data()), shares_for(groups)};
      library.run(kernels::Matvec{call}, groups, prefix);
    }
    scratch.check_margin();
    return y.values();
  }

  [[nodiscard]] std::vector<float> run_matmul(const Product& product, size_t groups,
                                              const int32_t* span = nullptr) const {
    const TensorData weight = in_feed_order(product.weight);
    const size_t tokens = product.x.size(0);
    const size_t rows = product.weight.size(0);
    const size_t columns = product.weight.size(1);
    Scratch scratch(
        kernels::prepared_rows_bytes(format.encoding.is_per_element(), tokens, columns) +
        slack_bytes);
    Scratch y(tokens * rows * sizeof(float));
    library.run(kernels::PrepareRows{input_of(product, 0), scratch.data(), {tokens, span}}, groups,
                prefix);
    const kernels::Product call = {first_byte(weight), scratch.data(), columns,
                                   output_of(product, 0, y.data()), shares_for(groups)};
    library.run(kernels::Matmul{call, {tokens, span}, groups > 3 ? size_t{3} : 1}, groups, prefix);
    scratch.check_margin();
    return y.values();
  }

  [[nodiscard]] std::vector<float> run_gather(const Tensor& table, const std::vector<int32_t>& ids,
                                              size_t groups, const int32_t* span = nullptr) const {
    const TensorData weight = in_feed_order(table);
    Scratch y(ids.size() * table.size(1) * sizeof(float));
    const size_t rows = table.size(0);
    const size_t columns = table.size(1);
    library.run(
        kernels::Gather{
            first_byte(weight), ids.data(), rows, columns, y.data(), {ids.size(), span}},
        groups, prefix);
    return y.values();
  }

 private:
  /// A buffer with a margin after it, which shows a write past the end.
  class Scratch {
   public:
    explicit Scratch(size_t bytes)
        : size_(static_cast<int64_t>(bytes / sizeof(float))),
          floats_(size_ + kMargin, kUntouched) {}

    float* data() { return floats_.data(); }
    void check_margin() const {
      CHECK_EQ(std::count(floats_.begin() + size_, floats_.end(), kUntouched), kMargin);
    }
    [[nodiscard]] std::vector<float> values() const {
      check_margin();
      return {floats_.begin(), floats_.begin() + size_};
    }

   private:
    /// A margin would hide a read past the end from ASan.
    static constexpr int64_t kMargin = kSanitizedSet.empty() ? 64 : 0;
    int64_t size_;
    std::vector<float> floats_;
  };

  static kernels::NormedRows input_of(const Product& product, size_t token) {
    const size_t columns = product.x.size(1);
    return {floats_at(product.x, token * columns), floats_at(product.norm),
            floats_at(product.norm_bias), Product::kEpsilon, columns};
  }

  static kernels::ProductOutput output_of(const Product& product, size_t token, float* y) {
    const size_t rows = product.weight.size(0);
    return {floats_at(product.scale),
            floats_at(product.bias),
            floats_at(product.other, token * rows),
            product.combine,
            product.activation,
            y + token * rows,
            rows};
  }

  [[nodiscard]] TensorData in_feed_order(const Tensor& weight) const {
    return format.encoding.is_per_element()
               ? weight.data()
               : weight.data().reordered(BlockOrder::row_tiles(kernels::kTileRows));
  }

  static const uint8_t* first_byte(const TensorData& data) {
    return reinterpret_cast<const uint8_t*>(data.bytes().view.data());
  }
};

/// Runs `body` for each registered format that has tuned kernels.
inline void for_each_tuned_format(const std::function<void(const FormatCalls&)>& body) {
  for_each_instruction_set([&body](const KernelLibrary& library) {
    size_t count = 0;
    for (const Format* format : all_formats()) {
      const TensorSpec matrix = {{1, 256}, format->dtype};
      if (const auto name = kernel_object_for(matrix.with_tensor_encoding(format->encoding))) {
        const check::Context context(format->name);
        body({*format, library, *name + "_"});
        ++count;
      }
    }
    CHECK(count > 0);
  });
}

}  // namespace packlane::testing
