// A format's kernels by address, for code that is built once for all formats.
#pragma once

#include "kernels/abi/experts.h"
#include "kernels/input_row.h"
#include "kernels/matmul/output.h"

namespace packlane::kernels {

struct FormatTable {
  template <class Format, class Kernels>
  static FormatTable of() {
    return {Kernels::prepare_row, Kernels::prepare_token, Kernels::matvec, Kernels::matmul,
            requires { typename Format::Element; }};
  }

  void (*prepare_row)(const InputRow& row, size_t columns, void* activations);
  void (*prepare_token)(const InputRow& row, size_t columns, void* activations, size_t token,
                        size_t tokens);
  void (*matvec)(const uint8_t* weight, const void* activations, size_t columns,
                 const Output& output, Range rows);
  void (*matmul)(const uint8_t* weight, const void* activations, size_t columns, size_t tokens,
                 const Output& output, Range rows);
  bool is_dense;
};

static_assert(sizeof(FormatTable) <= kFormatTableBytes);

}  // namespace packlane::kernels
