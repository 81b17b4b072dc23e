#include "backends/gpu/kernels/product_loops.h"

#include <algorithm>
#include <bit>

#include "backends/gpu/backend.h"

namespace packlane::gpu {
namespace {

/// A matvec decodes each group once for this many tokens.
constexpr int64_t kMatvecTokens = 4;

WeightGroup read_group(Launch& launch, const WeightRows& weight, Scalar row, Scalar group,
                       const Activations& x) {
  const Scalars values = weight.matrix.read(
      launch, weight.buffer, weight.first_row + minimum(row, weight.rows - 1), group);
  return x.is_rounded() ? as_integers(values).value() : WeightGroup{values};
}

/// The activations of a token, or of the last one for any beyond it.
Scalar input_row(const Assignment& assignment, Scalar token) {
  return assignment.rows(minimum(token, assignment.count - 1)).first;
}

class MatvecLoop final : public ProductLoop {
 public:
  MatvecLoop(const Profile& profile, const Activations& x, const TensorSpec& weight, int64_t tokens)
      : x_(x),
        tokens_(std::min(tokens, kMatvecTokens)),
        lanes_(weight.stored_order().tile_rows() > 1 ? kTileRows : 1),
        // Where rows are not interleaved, neighbouring threads read neighbouring 16 bytes.
        group_size_(weight.stored_encoding().is_per_element() ? 8 : kGroupSize),
        slices_(std::min(profile.threads / kTileRows,
                         static_cast<int64_t>(std::bit_ceil(
                             static_cast<uint64_t>(weight.shape.back() / group_size_))))),
        rows_(profile.threads / slices_) {}

  [[nodiscard]] int64_t rows() const override { return rows_; }
  [[nodiscard]] int64_t tokens() const override { return tokens_; }
  [[nodiscard]] Matrix grouped(const Matrix& matrix) const override {
    return matrix.in_groups_of(group_size_);
  }

  std::vector<Sum> run(Launch& launch, const WeightRows& weight, Scalar first_row,
                       const Assignment& assignment, Scalar first_token) override {
    const Scalar thread = launch.thread();
    const Scalar slice = thread / lanes_ % slices_;
    const Scalar row = first_row + thread / (lanes_ * slices_) * lanes_ + thread % lanes_;
    const Buffer x = launch.read(x_.value());
    Scalars inputs;
    for (int64_t i = 0; i < tokens_; ++i) {
      inputs.push_back(input_row(assignment, first_token + i));
    }
    const auto add_group = [&](Scalar group, Scalars totals) {
      const WeightGroup decoded = read_group(launch, weight, row, group, x_);
      for (int64_t i = 0; i < tokens_; ++i) {
        totals[i] = add_products(totals[i], decoded,
                                 x_.read(x, inputs[i], group, weight.matrix.group_size()));
      }
      return totals;
    };
    const Scalars partial =
        loop(slice, weight.matrix.groups(), slices_, Scalars(tokens_, 0.0), add_group);
    std::vector<Sum> sums;
    for (const Scalar total : launch.reduce("add", partial, slices_, lanes_)) {
      sums.push_back({row, first_token + sums.size(), equal(slice, 0), total});
    }
    return sums;
  }

 private:
  const Activations& x_;
  int64_t tokens_;
  int64_t lanes_;
  int64_t group_size_;
  /// The threads that share a row.
  int64_t slices_;
  int64_t rows_;
};

/// Shared memory holds word i of each row's group side by side, and likewise for the tokens. A
/// thread's rows and tokens are spread out, so that neighbours read different banks.
class MatmulLoop final : public ProductLoop {
 public:
  MatmulLoop(const Profile& profile, const Activations& x)
      : x_(x),
        side_(profile.thread_tile),
        rows_(profile.tile_rows),
        tokens_(profile.threads * side_ * side_ / rows_) {}

  [[nodiscard]] int64_t rows() const override { return rows_; }
  [[nodiscard]] int64_t tokens() const override { return tokens_; }
  [[nodiscard]] Matrix grouped(const Matrix& matrix) const override {
    return matrix.in_groups_of(kGroupSize);
  }

  std::vector<Sum> run(Launch& launch, const WeightRows& weight, Scalar first_row,
                       const Assignment& assignment, Scalar first_token) override {
    if (!tiles_) {
      tiles_ = {launch.share(kGroupSize * rows_), launch.share(kGroupSize * token_stride())};
    }
    const Tiles tiles = *tiles_;
    Scalars rows;
    Scalars tokens;
    for (int64_t i = 0; i < side_; ++i) {
      rows.push_back(launch.thread() % (rows_ / side_) + i * (rows_ / side_));
      tokens.push_back(launch.thread() / (rows_ / side_) + i * (tokens_ / side_));
    }
    const auto add_group = [&](Scalar group, const Scalars& totals) {
      const WeightGroup like = stage_weights(launch, tiles, weight, first_row, group);
      stage_tokens(launch, tiles, assignment, first_token, group, weight.matrix.group_size());
      barrier();
      const auto add_words = [&](Scalar first_word, const Scalars& so_far) {
        return multiply(tiles, x_.is_rounded() ? like : WeightGroup{{0.0}}, first_word, rows,
                        tokens, so_far);
      };
      Scalars sums = x_.is_rounded() ? add_words(0, totals)
                                     : loop(0, weight.matrix.group_size(), 1, totals, add_words);
      barrier();
      return sums;
    };
    std::vector<Sum> sums;
    for (const Scalar total :
         loop(0, weight.matrix.groups(), 1, Scalars(side_ * side_, 0.0), add_group)) {
      sums.push_back({first_row + rows[sums.size() % side_],
                      first_token + tokens[sums.size() / side_], Scalar::constant(Type::kBool, 1),
                      total});
    }
    return sums;
  }

 private:
  struct Tiles {
    SharedWords weights;
    SharedWords tokens;
  };

  /// The odd stride keeps the words of one token in different banks.
  [[nodiscard]] int64_t token_stride() const { return tokens_ + 1; }

  /// Gives a group of the same form as those that it has stored.
  WeightGroup stage_weights(Launch& launch, const Tiles& tiles, const WeightRows& weight,
                            Scalar first_row, Scalar group) const {
    WeightGroup decoded;
    launch.distribute(rows_, [&](Scalar row) {
      int64_t word = 0;
      decoded = read_group(launch, weight, first_row + row, group, x_).map([&](Scalar value) {
        tiles.weights.store(row + word++ * rows_, value);
        return value;
      });
    });
    return decoded;
  }

  void stage_tokens(Launch& launch, const Tiles& tiles, const Assignment& assignment,
                    Scalar first_token, Scalar group, int64_t values) const {
    const int64_t words = x_.group_words(values);
    const Buffer x = launch.read(x_.value());
    launch.distribute(tokens_ * words, [&](Scalar index) {
      const Scalar token = index / words;
      const Scalar first = x_.first_word(input_row(assignment, first_token + token), group, values);
      tiles.tokens.store(index % words * token_stride() + token, x.word(first + index % words));
    });
  }

  /// Adds the products of as many words as `like` has, from `first_word` on.
  [[nodiscard]] Scalars multiply(const Tiles& tiles, const WeightGroup& like, Scalar first_word,
                                 const Scalars& rows, const Scalars& tokens, Scalars totals) const {
    std::vector<WeightGroup> groups;
    for (const Scalar row : rows) {
      int64_t word = 0;
      groups.push_back(like.map([&](Scalar value) {
        return tiles.weights.load(first_word * rows_ + row + word++ * rows_, value->type);
      }));
    }
    auto total = totals.begin();
    for (const Scalar token : tokens) {
      Scalars words;
      for (int64_t word = 0; word < x_.group_words(1); ++word) {
        words.push_back(tiles.tokens.load(
            first_word * token_stride() + token + word * token_stride(), Type::kInt));
      }
      for (const WeightGroup& group : groups) {
        *total = add_products(*total, group, words);
        ++total;
      }
    }
    return totals;
  }

  const Activations& x_;
  int64_t side_;
  int64_t rows_;
  int64_t tokens_;
  std::optional<Tiles> tiles_;
};

}  // namespace

std::unique_ptr<ProductLoop> matvec_loop(const Profile& profile, const Activations& x,
                                         const TensorSpec& weight, int64_t tokens) {
  return std::make_unique<MatvecLoop>(profile, x, weight, tokens);
}

std::unique_ptr<ProductLoop> matmul_loop(const Profile& profile, const Activations& x) {
  return std::make_unique<MatmulLoop>(profile, x);
}

}  // namespace packlane::gpu
