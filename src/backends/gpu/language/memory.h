// The memory that a kernel reads and writes. It moves only whole words of 32 bits, since a Vulkan
// device may have no narrower type.
#pragma once

#include "backends/gpu/language/elements.h"

namespace packlane::gpu {

/// A tensor in the device's memory.
class Buffer {
 public:
  /// `binding` is the argument of the kernel. Reads of a buffer that `changes` are never merged.
  Buffer(Scalar binding, const TensorSpec& spec, bool changes);

  /// The same buffer, for reading words that this launch does not write.
  [[nodiscard]] Buffer unchanging() const;

  [[nodiscard]] DType dtype() const { return dtype_; }
  [[nodiscard]] Scalar word(Scalar index, Interval range = {}) const;
  /// Word `4 * quad + lane`, from one load of four words.
  [[nodiscard]] Scalar word_of_quad(Scalar quad, int64_t lane) const;
  /// An element. Those of a packed tensor are its bytes.
  Scalar operator[](Scalar index) const;

  /// Stores an integer or a float as a word.
  void store(Scalar index, Scalar value) const;
  /// Stores a narrow element, while other threads may store the rest of its word.
  void store_narrow(Scalar index, const Element& element) const;

 private:
  [[nodiscard]] Scalar memref(const std::string& type) const;
  [[nodiscard]] std::string words_type() const;

  Scalar binding_;
  int64_t bytes_;
  DType dtype_;
  bool changes_;
};

/// Words that the threads of a workgroup share. `barrier` must come between a write and another
/// thread's read.
class SharedWords {
 public:
  SharedWords(int64_t size, size_t number);

  [[nodiscard]] Scalar load(Scalar index, Type type = Type::kFloat) const;
  void store(Scalar index, Scalar value) const;

 private:
  std::string type_;
  Scalar memref_;
};

/// Every thread of the workgroup must reach it.
void barrier();

}  // namespace packlane::gpu
