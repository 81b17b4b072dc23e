#include "kernels/abi/rows.h"

#include "kernels/matmul/format_table.h"

namespace packlane::kernels {
namespace {

/// Stores the first `count` lanes, or all.
PACKLANE_INLINE void store_first(float* address, Floats values, size_t count) {
  if (count >= kLanes) {
    store(address, values);
    return;
  }
  for (size_t lane = 0; lane < count; ++lane) {
    address[lane] = values[lane];
  }
}

PACKLANE_INLINE Floats load_up_to(const float* address, size_t count) {
  return count >= kLanes ? load<Floats>(address) : load_first(address, count);
}

/// A head's rows of the result lie apart, so each panel goes through a buffer.
void multiply_head(const HeadLinear& call, const FormatTable& format, size_t head, Range tokens) {
  const size_t count = tokens.last - tokens.first;
  const auto row_of = [&](size_t token) {
    return InputRow(call.x + ((tokens.first + token) * call.heads + head) * call.columns, nullptr,
                    0, call.columns);
  };
  const uint8_t* matrix = call.weight + head * call.matrix_bytes;
  float* y = call.y + (tokens.first * call.heads + head) * call.rows;
  const auto output_to = [](float* place, size_t rows) {
    return Output{{nullptr, nullptr, nullptr, Combine::kNone, Activation::kSilu, place, rows}};
  };
  if (count == 1) {
    format.prepare_row(row_of(0), call.columns, call.activations);
    format.matvec(matrix, call.activations, call.columns, output_to(y, call.rows), {0, call.rows});
    return;
  }
  // The rest of a last quad repeats the last token, so that the matmul reads no stray bytes.
  for (size_t token = 0; token < divide_up(count, kQuadTokens) * kQuadTokens; ++token) {
    format.prepare_token(row_of(smaller(token, count - 1)), call.columns, call.activations, token,
                         count);
  }
  for (size_t row = 0; row < call.rows; row += kPanelRows) {
    float panel[kHeadLinearTokens * kPanelRows];
    const size_t rows = smaller(kPanelRows, call.rows - row);
    format.matmul(matrix + row * (call.matrix_bytes / call.rows), call.activations, call.columns,
                  count, output_to(panel, rows), {0, rows});
    for (size_t token = 0; token < count; ++token) {
      for (size_t i = 0; i < rows; i += kLanes) {
        store(y + token * call.heads * call.rows + row + i, load<Floats>(panel + token * rows + i));
      }
    }
  }
}

}  // namespace

PACKLANE_KERNEL(copy_columns, CopyColumns) {
  const Range rows = share(call.rows, 1, group, groups);
  for (size_t row = rows.first; row < rows.last; ++row) {
    for (size_t i = 0; i < call.width; i += kLanes) {
      store_first(call.y + row * call.width + i,
                  load_up_to(call.x + row * call.stride + i, call.width - i), call.width - i);
    }
  }
}

PACKLANE_KERNEL(head_norm, HeadNorm) {
  const size_t size = call.input.columns;
  const Range rows = share(call.rows, 1, group, groups);
  for (size_t row = rows.first; row < rows.last; ++row) {
    const InputRow input(call.input.x + row * size, call.input.norm + row % call.norms * size,
                         static_cast<float>(call.input.epsilon), size);
    size_t i = 0;
    for (; i + kLanes <= size; i += kLanes) {
      store(call.y + row * size + i, input.vector_at(i));
    }
    for (; i < size; ++i) {
      call.y[row * size + i] = input.at(i);
    }
  }
}

PACKLANE_KERNEL(scale_rows, ScaleRows) {
  const auto activated = [&](Floats factors) {
    return call.activates != 0 ? activate(call.activation, factors) : factors;
  };
  const bool is_per_element = call.factor_count == call.width;
  const size_t part = is_per_element ? call.width : call.width / call.factor_count;
  const Range tokens = share(valid_rows(call.tokens), 1, group, groups);
  for (size_t token = tokens.first; token < tokens.last; ++token) {
    const float* factors = call.factors + token * call.factor_stride;
    for (size_t start = token * call.width; start < (token + 1) * call.width;
         start += part, ++factors) {
      const Floats shared = activated(splat(*factors));
      for (size_t i = 0; i < part; i += kLanes) {
        const Floats factor =
            is_per_element ? activated(load_up_to(factors + i, part - i)) : shared;
        store_first(call.y + start + i, load_up_to(call.x + start + i, part - i) * factor,
                    part - i);
      }
    }
  }
}

PACKLANE_KERNEL(head_linear, HeadLinear) {
  const auto format = load<FormatTable>(call.format);
  const size_t count = valid_rows(call.tokens);
  const Range heads = share(call.heads, 1, group, groups);
  for (size_t head = heads.first; head < heads.last; ++head) {
    for (size_t token = 0; token < count; token += kHeadLinearTokens) {
      multiply_head(call, format, head, {token, smaller(token + kHeadLinearTokens, count)});
    }
  }
}

}  // namespace packlane::kernels
