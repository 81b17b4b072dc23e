#include "backends/gpu/kernels/products.h"

#include <algorithm>

#include "backends/gpu/kernels/product_loops.h"
#include "base/arithmetic.h"
#include "hlo/module_writer.h"
#include "ops/nn/activation.h"
#include "ops/nn/batch.h"
#include "tensor/storage.h"

namespace packlane::gpu {
namespace {

/// No step of replies has more rows than this. Only short texts to embed do.
constexpr int64_t kMostReplyRows = 128;

/// As much of a product as one launch can bind: some matrices of a stack, or some rows of one.
struct Piece {
  size_t product;
  int64_t first_matrix;
  int64_t last_matrix;
  int64_t first_row;
  int64_t last_row;
};

int64_t matrix_count(const TensorSpec& weight) {
  return weight.rank() == 3 ? weight.shape[0] : 1;
}

int64_t matrix_rows(const Factor& factor) {
  return factor.weight.spec.shape.end()[-2];
}

std::vector<Piece> pieces_of(const Profile& profile, const Products& call) {
  std::vector<Piece> pieces;
  for (size_t i = 0; i < call.products.size(); ++i) {
    const Product& product = call.products[i];
    const int64_t matrices = matrix_count(product.factors[0].weight.spec);
    int64_t matrix_step = matrices;
    int64_t row_step = product.rows;
    for (const Factor& factor : product.factors) {
      const int64_t rows = rows_in_a_window(profile, factor.weight.spec);
      matrix_step = std::clamp<int64_t>(rows / matrix_rows(factor), 1, matrix_step);
      row_step = std::min(row_step, rows);
    }
    for (int64_t matrix = 0; matrix < matrices; matrix += matrix_step) {
      for (int64_t row = 0; row < product.rows; row += row_step) {
        pieces.push_back({i, matrix, std::min(matrix + matrix_step, matrices), row,
                          std::min(row + row_step, product.rows)});
      }
    }
  }
  return pieces;
}

bool has_integer_form(ConversionContext& context, const Factor& factor) {
  const TensorSpec& spec = factor.weight.spec;
  const Matrix matrix = Matrix::of(spec).value().in_groups_of(kGroupSize);
  Launch unused(context, {matrix.groups()});
  return matrix.group_size() == kGroupSize && !spec.stored_encoding().is_per_element() &&
         as_integers(
             matrix.read(unused, unused.read(factor.weight), unused.thread(), unused.workgroup(0)));
}

bool rounds_activations(ConversionContext& context, const Products& call) {
  return profile_of(context).byte_dot != ByteDot::kNone &&
         std::ranges::all_of(call.products, [&](const Product& product) {
           return std::ranges::all_of(product.factors, [&](const Factor& factor) {
             return has_integer_form(context, factor);
           });
         });
}

/// One launch, in which each piece has its own workgroups.
class ProductLaunch {
 public:
  ProductLaunch(ConversionContext& context, const Products& call, const Activations& x,
                std::span<const Piece> pieces)
      : context_(context), call_(call), pieces_(pieces) {
    const TensorSpec& weight = call.products[pieces[0].product].factors[0].weight.spec;
    loop_ = call.batching.is_prompt
                ? matmul_loop(profile_of(context), x)
                : matvec_loop(profile_of(context), x, weight, call.batching.capacity);
  }

  /// `earlier` is the result that other pieces of the one product have been written to.
  SsaValues emit(const std::optional<SsaValue>& earlier) {
    int64_t tiles = 0;
    for (const Piece& piece : pieces_) {
      tiles += tiles_of(piece);
    }
    const Batching& batching = call_.batching;
    // The workgroups that read the same weights come one after another, and so find them in the
    // cache.
    Launch launch(context_,
                  {divide_up(batching.capacity, loop_->tokens()), tiles, batching.assignments});
    const Assignment assignment = batching.assign(launch, launch.workgroup(2));
    const Scalar first_token = launch.workgroup(0) * loop_->tokens();
    Scalar tile = launch.workgroup(1);
    for (const Piece& piece : pieces_) {
      const Buffer y =
          earlier ? launch.update(*earlier) : launch.write(call_.products[piece.product].result);
      const Scalar has_tile = less_equal(0, tile) & less(tile, tiles_of(piece));
      const Scalar has_matrix = less_equal(piece.first_matrix, assignment.matrix) &
                                less(assignment.matrix, piece.last_matrix);
      when(has_tile & has_matrix & less(first_token, assignment.count), [&] {
        write_piece(launch, piece, assignment, maximum(tile, 0) * loop_->rows(), first_token, y);
      });
      tile = tile - tiles_of(piece);
    }
    return launch.finish(batching.is_prompt ? "matmul" : "matvec", work());
  }

 private:
  [[nodiscard]] int64_t tiles_of(const Piece& piece) const {
    return divide_up(piece.last_row - piece.first_row, loop_->rows());
  }

  [[nodiscard]] KernelWork work() const {
    KernelWork total = {call_.batching.is_prompt ? "matmul" : "matvec"};
    for (const Piece& piece : pieces_) {
      for (const Factor& factor : call_.products[piece.product].factors) {
        const TensorSpec& weight = factor.weight.spec;
        const Shape shape = {piece.last_row - piece.first_row, weight.shape.back()};
        total.description += text(" ", storage_name(weight), " ", shape);
        total.weight_bytes += stored_byte_count(shape, weight.stored_encoding());
        total.weight_elements += element_count(shape);
      }
    }
    return total;
  }

  /// The sums of one factor, with its scale and its bias.
  std::vector<ProductLoop::Sum> factor_sums(Launch& launch, const Piece& piece,
                                            const Factor& factor, const Assignment& assignment,
                                            Scalar first_row, Scalar first_token) {
    const int64_t stride = matrix_rows(factor);
    const int64_t rows = piece.last_row - piece.first_row;
    const int64_t offset = factor.first_row + piece.first_row;
    const RowWindow window =
        window_around(context_, factor.weight, piece.first_matrix * stride + offset,
                      (piece.last_matrix - 1) * stride + offset + rows);
    const Scalar matrix = clamp(assignment.matrix, piece.first_matrix, piece.last_matrix - 1);
    const WeightRows weight = {loop_->grouped(Matrix::of(window.value.spec).value()),
                               launch.read(window.value),
                               matrix * stride + (offset - window.first_row), rows};
    std::vector<ProductLoop::Sum> sums =
        loop_->run(launch, weight, first_row, assignment, first_token);
    for (ProductLoop::Sum& sum : sums) {
      if (factor.scale) {
        sum.value = sum.value * launch.read(*factor.scale)[matrix];
      }
      if (factor.bias) {
        const Scalar row = matrix * stride + offset + minimum(sum.row, rows - 1);
        sum.value = sum.value + launch.read(*factor.bias)[row];
      }
    }
    return sums;
  }

  void write_piece(Launch& launch, const Piece& piece, const Assignment& assignment,
                   Scalar first_row, Scalar first_token, const Buffer& y) {
    const Product& product = call_.products[piece.product];
    std::vector<std::vector<ProductLoop::Sum>> factors;
    factors.reserve(product.factors.size());
    for (const Factor& factor : product.factors) {
      factors.push_back(factor_sums(launch, piece, factor, assignment, first_row, first_token));
    }
    const auto combine = [this](const Tensors& x) {
      if (x.size() == 2) {
        return Tensors{gated(call_.activation.value_or(Activation::kSilu), x[0], x[1])};
      }
      return call_.activation ? Tensors{activate(*call_.activation, x[0])} : x;
    };
    for (size_t i = 0; i < factors[0].size(); ++i) {
      const ProductLoop::Sum& sum = factors[0][i];
      const Scalar row = sum.row + piece.first_row;
      when(sum.is_own & less(row, piece.last_row) & less(sum.token, assignment.count), [&] {
        Scalars values;
        for (const auto& sums : factors) {
          values.push_back(sums[i].value);
        }
        const Scalar place = assignment.rows(sum.token).second * product.rows + row;
        const Scalar value = evaluate_scalar(launch, combine, values);
        y.store(place, call_.residual ? value + launch.read(*call_.residual)[place] : value);
      });
    }
  }

  ConversionContext& context_;
  const Products& call_;
  std::span<const Piece> pieces_;
  std::unique_ptr<ProductLoop> loop_;
};

}  // namespace

SsaValues emit_products(ConversionContext& context, const Products& call) {
  const int64_t columns = call.products[0].factors[0].weight.spec.shape.back();
  const Activations x(context, call.x, columns, call.norm, rounds_activations(context, call));
  const std::vector<Piece> pieces = pieces_of(profile_of(context), call);
  if (pieces.size() == call.products.size()) {
    return ProductLaunch(context, call, x, pieces).emit(std::nullopt);
  }
  SsaValues results;
  for (const Piece& piece : pieces) {
    std::optional<SsaValue> earlier;
    if (piece.product < results.size()) {
      earlier = results.back();
      results.pop_back();
    }
    results.push_back(ProductLaunch(context, call, x, {&piece, 1}).emit(earlier)[0]);
  }
  return results;
}

bool is_prompt(int64_t rows, const std::optional<SsaValue>& span) {
  const bool has_any_slots =
      span && span->spec.shape == BatchShape{rows, BatchKind::kAnySlots}.span_spec().shape;
  return rows > (has_any_slots ? kMostReplyRows : 1);
}

Scalar valid_count(Launch& launch, int64_t rows, const std::optional<SsaValue>& span) {
  return span && rows > 1 ? clamp(launch.read(*span)[1], 0, rows) : rows;
}

}  // namespace packlane::gpu
