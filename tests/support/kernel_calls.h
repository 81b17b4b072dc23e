// Calls the tuned kernels as a compiled module does: workgroup by workgroup, on plain buffers.
#pragma once

#include <dlfcn.h>

#include <algorithm>
#include <optional>
#include <set>

#include "check.h"
#include "kernels/abi/abi.h"
#include "packlane/passes/passes.h"
#include "packlane/tensor/format.h"
#include "backends/cpu/host.h"
#include "backends/cpu/tuned_support.h"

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

 private:
  void* handle_;
};

/// Runs `body` for each instruction set that this CPU has.
inline void for_each_instruction_set(const std::function<void(const KernelLibrary&)>& body) {
  std::set<std::string> seen;
  for (const std::string& name : TargetOptimizers::names()) {
    const Target target = TargetOptimizers::find(name);
    const bool is_wanted = kSanitizedSet.empty() || kSanitizedSet == target.instruction_set;
    if (target.tuned_kernels && host_can_run(name) && is_wanted &&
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

  static constexpr float kEpsilon = 0.01F;
};

/// The elements of an f32 tensor from `offset` on, or null.
inline const float* floats_at(const std::optional<Tensor>& tensor, size_t offset = 0) {
  return tensor ? reinterpret_cast<const float*>(tensor->data().bytes().view.data()) + offset
                : nullptr;
}

/// Tests cover both ways of cutting a job by their numbers of groups.
inline size_t shares_for(size_t groups) {
  return static_cast<size_t>(groups > 2 ? kernels::Shares::kTapered : kernels::Shares::kEven);
}

struct FormatKernels {
  const Format& format;
  kernels::PrepareRow* prepare_row;
  kernels::PrepareRows* prepare_rows;
  kernels::Matvec* matvec;
  kernels::Matmul* matmul;
  kernels::Gather* gather;

  /// One token at a time.
  [[nodiscard]] std::vector<float> run_matvec(const Product& product, size_t groups) const {
    const TensorData weight = in_feed_order(product.weight);
    const size_t tokens = product.x.size(0);
    const size_t rows = product.weight.size(0);
    const size_t columns = product.weight.size(1);
    Scratch scratch(kernels::prepared_row_bytes(format.encoding.is_per_element(), columns));
    Scratch y(tokens * rows * sizeof(float));
    for (size_t token = 0; token < tokens; ++token) {
      prepare_row(floats_at(product.x, token * columns), floats_at(product.norm),
                  floats_at(product.norm_bias), Product::kEpsilon, columns, scratch.data());
      for (size_t group = 0; group < groups; ++group) {
        matvec(first_byte(weight), scratch.data(), rows, columns, floats_at(product.scale),
               floats_at(product.bias), floats_at(product.other, token * rows),
               static_cast<size_t>(product.combine), y.data() + token * rows, shares_for(groups),
               group, groups);
      }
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
        kernels::prepared_rows_bytes(format.encoding.is_per_element(), tokens, columns));
    Scratch y(tokens * rows * sizeof(float));
    for (size_t group = 0; group < groups; ++group) {
      prepare_rows(floats_at(product.x), floats_at(product.norm), floats_at(product.norm_bias),
                   Product::kEpsilon, columns, scratch.data(), tokens, span, group, groups);
    }
    for (size_t group = 0; group < groups; ++group) {
      matmul(first_byte(weight), scratch.data(), rows, columns, floats_at(product.scale),
             floats_at(product.bias), floats_at(product.other),
             static_cast<size_t>(product.combine), y.data(), tokens, span, shares_for(groups),
             group, groups);
    }
    scratch.check_margin();
    return y.values();
  }

  [[nodiscard]] std::vector<float> run_gather(const Tensor& table, const std::vector<int32_t>& ids,
                                              size_t groups, const int32_t* span = nullptr) const {
    const TensorData weight = in_feed_order(table);
    Scratch y(ids.size() * table.size(1) * sizeof(float));
    for (size_t group = 0; group < groups; ++group) {
      gather(first_byte(weight), ids.data(), table.size(0), table.size(1), y.data(), ids.size(),
             span, group, groups);
    }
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
inline void for_each_tuned_format(const std::function<void(const FormatKernels&)>& body) {
  for_each_instruction_set([&body](const KernelLibrary& library) {
    size_t count = 0;
    for (const Format* format : all_formats()) {
      const TensorSpec matrix = {{1, 256}, format->dtype};
      if (const auto name = kernel_object_for(matrix.with_tensor_encoding(format->encoding))) {
        const check::Context context(format->name);
        body({*format, library.find<kernels::PrepareRow>(*name + "_prepare_row"),
              library.find<kernels::PrepareRows>(*name + "_prepare_rows"),
              library.find<kernels::Matvec>(*name + "_matvec"),
              library.find<kernels::Matmul>(*name + "_matmul"),
              library.find<kernels::Gather>(*name + "_gather")});
        ++count;
      }
    }
    CHECK(count > 0);
  });
}

}  // namespace packlane::testing
