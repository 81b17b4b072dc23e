// TurboQuant against the figures of its paper, arXiv 2504.19874.
#include "tensor/turbo_quant.h"

#include <numbers>

#include "base/text.h"
#include "check.h"
#include "comparison.h"
#include "packlane/tensor/layers.h"
#include "random_tensors.h"
#include "tensor/random_rotation.h"

namespace packlane::testing {
namespace {

constexpr int64_t kVectors = 1000;

Tensor gaussian(int64_t size, uint32_t seed) {
  RandomTensors random(seed);
  const Tensor radii = sqrt(log(random.floats({kVectors, size}, 1e-9F, 1)) * -2);
  return radii * cos(random.floats({kVectors, size}) * std::numbers::pi);
}

/// One to four coordinates of each vector hold nearly all of its energy.
Tensor with_outliers(const Tensor& x) {
  RandomTensors random(7);
  std::vector<float> values = x.to_floats();
  for (int64_t row = 0; row < kVectors; ++row) {
    for (int64_t i = 0; i <= row % 4; ++i) {
      values[row * x.size(1) + random.integer(0, static_cast<int>(x.size(1)) - 1)] += 100;
    }
  }
  return {x.shape(), values};
}

Tensor inner(const Tensor& a, const Tensor& b) {
  return reduce_sum(a * b, {1}, true);
}

Tensor unit(const Tensor& x) {
  return x * rsqrt(inner(x, x));
}

float mean_of(const Tensor& x) {
  return reduce_mean(x, {0, 1}).to_floats()[0];
}

Tensor round_trip(const Tensor& x, const TensorEncoding& encoding) {
  return cast(quantize(x, find_format(encoding)), DType::kF32);
}

float relative_mse(const Tensor& x, const Tensor& decoded) {
  return mean_of(inner(x - decoded, x - decoded) / inner(x, x));
}

TEST(turbo_quant_levels_are_the_means_of_their_cells) {
  const auto density = [](double x) {
    return std::exp(-x * x / 2) / std::sqrt(2 * std::numbers::pi);
  };
  const auto tail = [](double x) { return std::erfc(x / std::numbers::sqrt2) / 2; };
  for (const size_t bits : {1, 2, 3, 4, 7, 8}) {
    const size_t count = size_t{1} << bits;
    for (size_t code = 0; code < count; ++code) {
      const double low = code == 0 ? -30 : turbo_quant::threshold(bits, code);
      const double high = code + 1 == count ? 30 : turbo_quant::threshold(bits, code + 1);
      const double mean = (density(low) - density(high)) / (tail(low) - tail(high));
      CHECK(std::abs(turbo_quant::level(bits, code) - mean) < 3e-6);
    }
  }
}

TEST(polar_has_the_distortion_of_the_paper) {
  // The last is Panter and Dite's limit, sqrt(3) * pi / 2 / 4^8.
  const std::map<int64_t, double> distortions = {
      {2, 0.1175}, {3, 0.0345}, {4, 0.0095}, {8, 4.15e-5}};
  for (const int64_t size : {128, 80, 96}) {
    const Tensor plain = gaussian(size, 1);
    for (const Tensor& x : {plain, with_outliers(plain)}) {
      for (const auto& [bits, expected] : distortions) {
        const float error =
            relative_mse(x, round_trip(x, TensorEncoding::turbo_quant_polar(bits, size)));
        const check::Context context(text(size, " values of ", bits, " bits: ", error));
        // Shorter vectors have lighter tails than the normal law, and so less error.
        CHECK(error < 1.05 * expected &&
              error > (size == 128 && bits < 8 ? 0.95 : 0.85) * expected);
      }
    }
  }
}

TEST(qjl_inner_products_are_unbiased_and_within_the_bounds_of_the_paper) {
  const std::map<int64_t, double> bounds = {{2, 0.56}, {3, 0.18}, {4, 0.047}};
  for (const int64_t size : {128, 80}) {
    const Tensor plain = gaussian(size, 2);
    const Tensor others = unit(gaussian(size, 3));
    for (const Tensor& x : {unit(plain), unit(with_outliers(plain))}) {
      // A bias shrinks products in proportion, so it shows only where they are not about 0.
      const Tensor near = unit(x + others);
      for (const auto& [bits, bound] : bounds) {
        const check::Context context(text(size, " values of ", bits, " bits"));
        const Tensor errors = round_trip(x, TensorEncoding::turbo_quant_polar_qjl(bits, size)) - x;
        for (const Tensor& y : {others, near}) {
          const Tensor misses = inner(y, errors);
          const float variance = mean_of(misses * misses);
          CHECK(static_cast<float>(size) * variance < 1.1 * bound);
          const float allowed_bias = 4 * std::sqrt(variance / kVectors);
          CHECK(std::abs(mean_of(misses)) < allowed_bias);
        }
      }
      const Tensor biased = round_trip(x, TensorEncoding::turbo_quant_polar(2, size));
      CHECK(mean_of(inner(near, biased - x)) < -0.05);
    }
  }
}

TEST(the_search_of_a_cache_lowers_the_error_and_keeps_the_length_along_the_vector) {
  const TensorEncoding encoding = TensorEncoding::turbo_quant_polar(4, 64);
  const Tensor x = gaussian(64, 4);
  const Tensor bytes = turbo_quant::encode_rotated(x, encoding, turbo_quant::Fit::kSearch);
  const Tensor decoded = turbo_quant::decode_rotated({bytes, encoding});
  CHECK(relative_mse(x, decoded) < 0.85 * 0.0095);
  CHECK(peak_of(inner(x, decoded) / inner(x, x) - 1) < 1e-3);
}

TEST(turbo_quant_keeps_zeros) {
  for (const TensorEncoding& encoding :
       {TensorEncoding::turbo_quant_polar(3, 8), TensorEncoding::turbo_quant_polar_qjl(8, 24)}) {
    CHECK_EQ(peak_of(round_trip(full({2, 24}, 0), encoding)), 0.0F);
  }
}

TEST(turbo_quant_weights_compile_and_stay_packed) {
  const std::vector<TensorEncoding> encodings = {TensorEncoding::turbo_quant_polar(4, 128),
                                                 TensorEncoding::turbo_quant_polar(3, 80),
                                                 TensorEncoding::turbo_quant_polar_qjl(3, 96)};
  RandomTensors random(5);
  Comparison comparison;
  for (const TensorEncoding& encoding : encodings) {
    const int64_t width = 2 * encoding.block_elements();
    const Tensor weight =
        quantize(random.floats({11, width}), find_format(encoding)).named(encoding.name());
    const Tensor ids({3}, std::vector<int32_t>{10, 0, 4});
    comparison.add(encoding.name(), {random.floats({3, width}), ids},
                   [weight](const Tensors& inputs) {
                     return linear(inputs[0] + gather(weight, inputs[1]), weight);
                   });
  }
  const Target target = TargetOptimizers::find("host");
  const StableHloModule module = module_of(comparison.graph(), target);
  CHECK(module.text.find("packlane.decode") == std::string::npos);
  CHECK(module.text.find(
            R"(kind = "TurboQuantPolar", block_elems = 80, block_bytes = 34, bits = 3)") !=
        std::string::npos);
  comparison.check(module, target);
}

}  // namespace
}  // namespace packlane::testing
