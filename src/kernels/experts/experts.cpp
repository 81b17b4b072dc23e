// A mixture of experts, on top of each format's matvec and matmul. Both add in the same order, and
// so does the mixing, so a token gives the same bits in any batch.
#include <new>

#include "kernels/experts/expert_routes.h"
#include "kernels/matmul/format_table.h"

namespace packlane::kernels {
namespace {

/// Fetching and unpacking a panel takes about as long as multiplying it by this many quads.
constexpr size_t kPanelCostInQuads = 2;

/// The rows that are computed for a run: its expert's, after those before them in their first tile.
struct RowWindow {
  RowWindow(const ExpertRun& run, size_t expert_rows)
      : skipped(run.expert * expert_rows % kTileRows),
        first_row(run.expert * expert_rows - skipped),
        rows(skipped + expert_rows),
        offset(expert_products_bytes(run.first_choice, expert_rows) / sizeof(float)) {}

  /// Where the expert's own products for one of its choices start.
  [[nodiscard]] size_t offset_of(size_t place) const { return offset + place * rows + skipped; }

  size_t skipped;
  size_t first_row;
  size_t rows;
  /// Of the run's products, [tokens, rows], in floats.
  size_t offset;
};

struct ExpertInputs {
  [[nodiscard]] InputRow row(const ExpertRun& run, size_t place) const {
    const size_t offset = kind == ExpertInput::kTokens ? routes.tokens_of(run)[place] * columns
                                                       : RowWindow(run, columns).offset_of(place);
    return {x + offset, norm, epsilon, columns};
  }

  const Routes& routes;
  const float* x;
  const float* norm;
  float epsilon;
  ExpertInput kind;
  size_t columns;
};

struct ExpertProduct {
  /// Calls `visit` with each run, and range of its window's rows, in a workgroup's share.
  template <class Visit>
  void for_each_part(size_t group, size_t groups, const Visit& visit) const {
    const auto panel_cost = [](const ExpertRun& run) { return run.quads() + kPanelCostInQuads; };
    size_t total = 0;
    for (const ExpertRun& run : routes) {
      total += divide_up(RowWindow(run, rows).rows, kPanelRows) * panel_cost(run);
    }
    const Range own = share(total, 1, group, groups, Shares::kTapered);
    size_t start = 0;
    for (const ExpertRun* run = routes.begin(); start < own.last; ++run) {
      const size_t window_rows = RowWindow(*run, rows).rows;
      const auto row_at = [&](size_t cost) {
        const size_t panel = divide_up(cost - smaller(cost, start), panel_cost(*run));
        return smaller(panel * kPanelRows, window_rows);
      };
      if (const Range part = {row_at(own.first), row_at(own.last)}; part.first < part.last) {
        visit(*run, part);
      }
      start += divide_up(window_rows, kPanelRows) * panel_cost(*run);
    }
  }

  void multiply(const ExpertRun& run, Range part, const void* activations) const {
    const RowWindow window(run, rows);
    const uint8_t* matrix = weight + window.first_row * row_bytes;
    float* products = y + window.offset;
    const Output output = {
        .other = products, .combine = combine, .y = products, .rows = window.rows};
    if (run.tokens == 1) {
      format.matvec(matrix, activations, columns, output, part);
    } else {
      for (size_t row = part.first; row < part.last; row += kPanelRows) {
        format.multiply_panel(matrix, activations, columns, {0, run.tokens}, output, row);
      }
    }
    for (size_t place = 0; scales != nullptr && place < run.tokens; ++place) {
      for (size_t row = part.first; row < part.last; ++row) {
        products[place * window.rows + row] *= scales[run.expert];
      }
    }
  }

  const Routes& routes;
  FormatTable format;
  const uint8_t* weight;
  const float* scales;
  size_t row_bytes;
  size_t rows;
  size_t columns;
  Combine combine;
  float* y;
};

const Routes& routes_at(const void* routes) {
  return *static_cast<const Routes*>(routes);
}

/// Where a run's prepared activations start, in bytes.
size_t prepared_offset(const FormatTable& format, const ExpertRun& run, size_t columns) {
  return prepared_rows_bytes(format.is_dense, run.first_quad * kQuadTokens, columns);
}

void prepare_quad(const FormatTable& format, const ExpertInputs& inputs, const ExpertRun& run,
                  size_t quad, void* activations) {
  if (run.tokens == 1) {
    format.prepare_row(inputs.row(run, 0), inputs.columns, activations);
    return;
  }
  // The rest of a last quad repeats the last token, so that the matmul reads no stray bytes.
  for (size_t place = quad * kQuadTokens; place < (quad + 1) * kQuadTokens; ++place) {
    format.prepare_token(inputs.row(run, smaller(place, run.tokens - 1)), inputs.columns,
                         activations, place);
  }
}

void mix_token(const Routes& routes, size_t token, const float* products, size_t rows, Range part,
               float* y) {
  for (size_t i = 0; i < routes.used(); ++i) {
    const ExpertChoice choice = routes.choices_of(token)[i];
    const float* values =
        products + RowWindow(routes.begin()[choice.run], rows).offset_of(choice.place_in_run);
    for (size_t row = part.first; row < part.last; ++row) {
      y[row] = (i == 0 ? 0 : y[row]) + choice.share * values[row];
    }
  }
}

}  // namespace

PACKLANE_ENTRY_POINT void packlane_experts_route(const float* scores, size_t experts, size_t used,
                                                 size_t tokens, const int32_t* span, void* routes,
                                                 size_t group, size_t /*groups*/) {
  if (group == 0) {
    new (routes) Routes(scores, experts, used, valid_rows(span, tokens));
  }
}

PACKLANE_ENTRY_POINT void packlane_experts_prepare(const void* routes, const void* format,
                                                   const float* x, const float* norm, float epsilon,
                                                   size_t input, size_t columns, void* activations,
                                                   size_t group, size_t groups) {
  const auto table = load<FormatTable>(format);
  const ExpertInputs inputs = {
      routes_at(routes), x, norm, epsilon, static_cast<ExpertInput>(input), columns};
  const Range quads = share(inputs.routes.quads(), 1, group, groups);
  const ExpertRun* run = inputs.routes.begin();
  for (size_t quad = quads.first; quad < quads.last; ++quad) {
    while (quad >= run->first_quad + run->quads()) {
      ++run;
    }
    prepare_quad(table, inputs, *run, quad - run->first_quad,
                 static_cast<uint8_t*>(activations) + prepared_offset(table, *run, columns));
  }
}

PACKLANE_ENTRY_POINT void packlane_experts_matmul(const void* routes, const void* format,
                                                  const uint8_t* weight, const float* scales,
                                                  size_t row_bytes, size_t rows, size_t columns,
                                                  size_t combine, float* y, const void* activations,
                                                  size_t group, size_t groups) {
  const ExpertProduct product = {
      routes_at(routes), load<FormatTable>(format),     weight, scales, row_bytes, rows,
      columns,           static_cast<Combine>(combine), y};
  product.for_each_part(group, groups, [&](const ExpertRun& run, Range part) {
    product.multiply(
        run, part,
        static_cast<const uint8_t*>(activations) + prepared_offset(product.format, run, columns));
  });
}

PACKLANE_ENTRY_POINT void packlane_experts_matvec(const void* routes, const void* format,
                                                  const uint8_t* weight, const float* scales,
                                                  size_t row_bytes, size_t rows, size_t columns,
                                                  size_t combine, float* y, void* activations,
                                                  const float* x, const float* norm, float epsilon,
                                                  size_t input, size_t group, size_t groups) {
  const ExpertProduct product = {
      routes_at(routes), load<FormatTable>(format),     weight, scales, row_bytes, rows,
      columns,           static_cast<Combine>(combine), y};
  const ExpertInputs inputs = {product.routes, x, norm, epsilon, static_cast<ExpertInput>(input),
                               columns};
  bool is_prepared = x == nullptr;
  product.for_each_part(group, groups, [&](const ExpertRun& run, Range part) {
    if (!is_prepared) {
      product.format.prepare_row(inputs.row(run, 0), columns, activations);
      is_prepared = inputs.kind == ExpertInput::kTokens;
    }
    product.multiply(run, part, activations);
  });
}

PACKLANE_ENTRY_POINT void packlane_experts_mix(const void* routes, const float* products,
                                               size_t rows, const float* residual, float* y,
                                               size_t group, size_t groups) {
  const Range own = share(routes_at(routes).tokens() * rows, kPanelRows, group, groups);
  for (size_t first = own.first; first < own.last;) {
    const size_t token = first / rows;
    const size_t start = token * rows;
    const size_t last = smaller(own.last, start + rows);
    mix_token(routes_at(routes), token, products, rows, {first - start, last - start}, y + start);
    for (size_t at = first; residual != nullptr && at < last; ++at) {
      y[at] += residual[at];
    }
    first = last;
  }
}

static_assert(std::is_same_v<decltype(packlane_experts_route), RouteExperts> &&
              std::is_same_v<decltype(packlane_experts_prepare), PrepareExperts> &&
              std::is_same_v<decltype(packlane_experts_matmul), MatmulExperts> &&
              std::is_same_v<decltype(packlane_experts_matvec), MatvecExperts> &&
              std::is_same_v<decltype(packlane_experts_mix), MixExperts>);

}  // namespace packlane::kernels
