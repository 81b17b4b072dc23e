// The ops that a decoder needs beyond those of ordinary networks.
//
// Shapes are static, so a batch has a fixed number of rows. Its `span`, i32 [2], holds the position
// of the first row in the sequence and the number of rows that are not padding.
// ops/nn/slots.h has longer spans, for a cache of several sequences.
#pragma once

#include <optional>
#include <vector>

#include "packlane/tensor/op.h"

namespace packlane {

/// x, with the promise that nobody reads what later ops compute from its padding rows.
Tensor valid_rows(const Tensor& x, const Tensor& span);

/// Cuts the last axis into parts of these widths.
Tensors split(const Tensor& x, const std::vector<int64_t>& widths);

/// Brings values smoothly into (-cap, cap). A cap of 0 leaves them alone.
Tensor soft_capped(const Tensor& x, double cap);

/// The RMS norm of each head of x [rows, heads * head_size], with a weight [head_size].
Tensor head_norm(const Tensor& x, const Tensor& weight, double epsilon);

/// f32 [rows, pairs] each. Only the first 2 * pairs elements of a head rotate.
struct RotaryAngles {
  Tensor cosines;
  Tensor sines;
  /// Whether element i rotates with i + pairs, and not with its neighbour.
  bool pairs_halves = false;
};

/// Rotates each head of x [rows, heads * head_size].
Tensor rotary(const Tensor& x, const RotaryAngles& angles, int64_t head_size);

/// [kv_heads, context, head_size] each, stored as ops/nn/kv_cache.h says.
struct KvCache {
  Tensor keys;
  Tensor values;
};

struct AttentionOptions {
  /// Multiplies the scores.
  double scale = 1;
  /// Applied to the scaled scores, as by `soft_capped`.
  double soft_cap = 0;
  /// A row sees only this many positions, its own included. With 0 there is no limit.
  int64_t window = 0;
  /// Whether a row also sees the valid rows after it. It cannot go with a window.
  bool bidirectional = false;

  /// As attributes of the op, where those with their default, but for the scale, are left out.
  static AttentionOptions parse(const Attributes& attributes);
  [[nodiscard]] Attributes flatten() const;
};

/// Writes the valid rows of keys and values [rows, kv_heads * head_size] to the cache, then lets
/// each row of queries [rows, heads * head_size] attend to the positions up to its own.
Tensor attention(const Tensor& queries, const Tensor& keys, const Tensor& values, KvCache& cache,
                 const Tensor& span, const AttentionOptions& options);

/// The operands of the attention op. Its results are the output and the two new caches.
enum AttentionOperand : uint8_t { kQueries, kKeys, kValues, kKeyCache, kValueCache, kSpan };

/// The operands that fusion adds after the span: two that rotate the queries and keys if there is
/// an attribute "pairs_halves", and two that first normalise their heads if there is an "epsilon".
template <class T>
struct AttentionExtras {
  std::optional<T> cosines = {};
  std::optional<T> sines = {};
  std::optional<T> query_norm = {};
  std::optional<T> key_norm = {};
  double epsilon = 0;

  static AttentionExtras parse(const std::vector<T>& operands, const Attributes& attributes) {
    AttentionExtras extras;
    size_t next = kSpan + 1;
    if (attributes.contains("pairs_halves")) {
      extras.cosines = operands.at(next++);
      extras.sines = operands.at(next++);
    }
    if (attributes.contains("epsilon")) {
      extras.query_norm = operands.at(next++);
      extras.key_norm = operands.at(next);
      extras.epsilon = attributes.number("epsilon");
    }
    return extras;
  }
};

}  // namespace packlane
