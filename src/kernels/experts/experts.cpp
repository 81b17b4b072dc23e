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
        rows(skipped + expert_rows),
        offset(expert_products_bytes(run.first_choice, expert_rows) / sizeof(float)) {}

  /// Where the expert's own products for one of its choices start.
  [[nodiscard]] size_t offset_of(size_t place) const { return offset + place * rows + skipped; }

  size_t skipped;
  size_t rows;
  /// Of the run's products, [tokens, rows], in floats.
  size_t offset;
};

const Routes& routes_at(const void* routes) {
  return *static_cast<const Routes*>(routes);
}

InputRow input_row(const ExpertRows& input, const Routes& routes, const ExpertRun& run,
                   size_t place) {
  const size_t columns = input.rows.columns;
  return {input.rows, input.kind == ExpertInput::kTokens
                          ? routes.tokens_of(run)[place] * columns
                          : RowWindow(run, columns).offset_of(place)};
}

struct ExpertMultiplier {
  explicit ExpertMultiplier(const ExpertProduct& call)
      : product(call),
        routes(routes_at(call.routes)),
        format(load<FormatTable>(call.format)),
        rows(call.output.rows) {}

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
    const size_t first_row = run.expert * product.expert_rows - window.skipped;
    const uint8_t* matrix = product.weight + first_row * product.row_bytes;
    Output output = {product.output};
    output.scale = output.scale != nullptr ? output.scale + run.expert : nullptr;
    output.bias = output.bias != nullptr ? output.bias + first_row : nullptr;
    output.other = output.y += window.offset;
    output.rows = window.rows;
    if (run.tokens == 1) {
      format.matvec(matrix, activations, product.columns, output, part);
      return;
    }
    format.matmul(matrix, activations, product.columns, run.tokens, output, part);
  }

  const ExpertProduct& product;
  const Routes& routes;
  FormatTable format;
  size_t rows;
};

/// Where a run's prepared activations start, in bytes.
size_t prepared_offset(const FormatTable& format, const ExpertRun& run, size_t columns) {
  return prepared_rows_bytes(format.is_dense, run.first_quad * kQuadTokens, columns);
}

void prepare_quad(const PrepareExperts& call, const ExpertRun& run, size_t quad) {
  const auto format = load<FormatTable>(call.format);
  const size_t columns = call.input.rows.columns;
  void* activations =
      static_cast<uint8_t*>(call.activations) + prepared_offset(format, run, columns);
  const auto row = [&](size_t place) {
    return input_row(call.input, routes_at(call.routes), run, place);
  };
  if (run.tokens == 1) {
    format.prepare_row(row(0), columns, activations);
    return;
  }
  // The rest of a last quad repeats the last token, so that the matmul reads no stray bytes.
  for (size_t place = quad * kQuadTokens; place < (quad + 1) * kQuadTokens; ++place) {
    format.prepare_token(row(smaller(place, run.tokens - 1)), columns, activations, place,
                         run.tokens);
  }
}

void mix_token(const Routes& routes, size_t token, const float* products, size_t rows, Range part,
               float* y) {
  for (size_t i = 0; i < routes.used(); ++i) {
    const ExpertChoice choice = routes.choices_of(token)[i];
    const float* values =
        products + RowWindow(routes.begin()[choice.run], rows).offset_of(choice.place_in_run);
    for (size_t row = part.first; row < part.last; ++row) {
      y[row] = (i == 0 ? 0 : y[row]) + choice.routing_weight * values[row];
    }
  }
}

}  // namespace

PACKLANE_KERNEL(experts_route, RouteExperts) {
  new (call.routes) Routes(call);
}

PACKLANE_KERNEL(experts_prepare, PrepareExperts) {
  const Routes& routes = routes_at(call.routes);
  const Range quads = share(routes.quads(), 1, group, groups);
  const ExpertRun* run = routes.begin();
  for (size_t quad = quads.first; quad < quads.last; ++quad) {
    while (quad >= run->first_quad + run->quads()) {
      ++run;
    }
    prepare_quad(call, *run, quad - run->first_quad);
  }
}

PACKLANE_KERNEL(experts_matmul, MatmulExperts) {
  const ExpertMultiplier multiplier(call.product);
  multiplier.for_each_part(group, groups, [&](const ExpertRun& run, Range part) {
    const size_t offset = prepared_offset(multiplier.format, run, call.product.columns);
    multiplier.multiply(run, part, static_cast<const uint8_t*>(call.activations) + offset);
  });
}

PACKLANE_KERNEL(experts_matvec, MatvecExperts) {
  const ExpertMultiplier multiplier(call.product);
  bool is_prepared = call.input.rows.x == nullptr;
  multiplier.for_each_part(group, groups, [&](const ExpertRun& run, Range part) {
    if (!is_prepared) {
      multiplier.format.prepare_row(input_row(call.input, multiplier.routes, run, 0),
                                    call.product.columns, call.activations);
      is_prepared = call.input.kind == ExpertInput::kTokens;
    }
    multiplier.multiply(run, part, call.activations);
  });
}

PACKLANE_KERNEL(experts_mix, MixExperts) {
  const Routes& routes = routes_at(call.routes);
  const Range own = share(routes.tokens() * call.rows, kPanelRows, group, groups);
  for (size_t first = own.first; first < own.last;) {
    const size_t token = first / call.rows;
    const size_t start = token * call.rows;
    const size_t last = smaller(own.last, start + call.rows);
    mix_token(routes, token, call.products, call.rows, {first - start, last - start},
              call.y + start);
    for (size_t at = first; call.residual != nullptr && at < last; ++at) {
      call.y[at] += call.residual[at];
    }
    first = last;
  }
}

}  // namespace packlane::kernels
