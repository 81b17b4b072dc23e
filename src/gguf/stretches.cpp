#include "gguf/stretches.h"

#include <algorithm>

#include "base/arithmetic.h"

namespace packlane::gguf {

void decode_in_stretches(
    const Tensor& stored,
    const std::function<void(int64_t first, std::span<const float> values)>& consume) {
  constexpr int64_t kStretchElements = 1 << 16;
  const TensorEncoding encoding = stored.spec().stored_encoding();
  if (encoding.trailer_bytes() > 0) {
    consume(0, stored.to_floats());
    return;
  }
  const SharedBytes bytes = stored.data().bytes();
  const int64_t blocks = std::ssize(bytes.view) / encoding.block_bytes();
  const int64_t step = divide_up(kStretchElements, encoding.block_elements());
  for (int64_t first = 0; first < blocks; first += step) {
    const int64_t count = std::min(step, blocks - first);
    const auto view =
        bytes.view.subspan(first * encoding.block_bytes(), count * encoding.block_bytes());
    const TensorData stretch({count, encoding.block_elements()}, encoding, {view, bytes.owner},
                             BlockOrder::row_major(), stored.dtype());
    consume(first * encoding.block_elements(), Tensor(stretch).to_floats());
  }
}

}  // namespace packlane::gguf
