// One kernel and its launch. The kernel has its own threads and barriers, so IREE only translates
// it.
#pragma once

#include "backends/gpu/language/memory.h"
#include "packlane/hlo/emitter.h"

namespace packlane::gpu {

const Profile& profile_of(const ConversionContext& context);

class Launch {
 public:
  /// `grid` has the number of workgroups along each axis. With 0 threads it takes the profile's.
  Launch(ConversionContext& context, const Shape& grid, int64_t threads = 0);

  [[nodiscard]] const Profile& profile() const { return code_.profile(); }
  [[nodiscard]] int64_t threads() const { return threads_; }
  [[nodiscard]] Scalar thread() const;
  [[nodiscard]] Scalar workgroup(size_t axis) const { return workgroup_.at(axis); }

  /// A tensor that the kernel turns out not to use is not bound.
  Buffer read(const SsaValue& value);
  /// Each of these two adds a result.
  Buffer write(const TensorSpec& spec);
  Buffer update(const SsaValue& value);
  /// An element of a constant. The index must be in range.
  Scalar look_up(const Tensor& table, Scalar index);

  SharedWords share(int64_t words);
  /// The threads take turns at the numbers below `count`.
  void distribute(int64_t count, const std::function<void(Scalar)>& body) const;

  /// Combines each value over `count` threads that lie `stride` apart, with the tensor op of that
  /// name, and gives all of them the result. Both numbers are powers of two. Every thread of the
  /// workgroup must reach it.
  Scalars reduce(std::string_view op, Scalars values, int64_t count, int64_t stride = 1);

  /// Writes the kernel and its dispatch, and gives the results. `work` is for profiles.
  SsaValues finish(std::string_view name, std::optional<KernelWork> work = std::nullopt);

 private:
  enum class Access : uint8_t { kRead, kWrite, kUpdate };
  struct Binding {
    Scalar argument;
    Access access;
    SsaValue value;
    std::optional<Tensor> table = std::nullopt;
  };

  Buffer bind(Access access, const SsaValue& value, std::optional<Tensor> table = std::nullopt);
  [[nodiscard]] std::string executable(const std::string& name, const std::string& function) const;

  ConversionContext& context_;
  Code code_;
  int64_t threads_;
  /// The workgroups are numbered through the grid, and launched as a rectangle.
  int64_t columns_ = 1;
  int64_t rows_ = 1;
  bool has_spare_workgroups_ = false;
  Scalars workgroup_;
  std::vector<Binding> bindings_;
  std::vector<int64_t> shared_words_;
  std::optional<SharedWords> partial_results_;
};

}  // namespace packlane::gpu
