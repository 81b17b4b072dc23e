// What the kernels may ask of one kind of GPU, and the sizes that suit it.
#pragma once

#include <cstdint>
#include <string_view>

namespace packlane::gpu {

/// What IREE translates a kernel to.
enum class Codegen : uint8_t { kSpirv, kLlvm };

/// The instruction that sums the products of four pairs of signed bytes.
enum class ByteDot : uint8_t { kNone, kSpirv, kNvidia, kAmd, kAmdMixedSigns };

struct Profile {
  /// It is the target's `instruction_set`.
  std::string_view name;
  Codegen codegen;
  /// The threads of a workgroup, and the bytes of memory that they share.
  int64_t threads;
  int64_t shared_bytes;
  /// This many neighbouring threads are sure to be in one subgroup, and can swap values.
  int64_t subgroup;
  ByteDot byte_dot;
  /// The most that a kernel may bind. A larger weight is bound a part at a time.
  int64_t binding_bytes;
  /// A prompt's workgroup multiplies this many rows of a weight, and each of its threads holds a
  /// square of results with this side.
  int64_t tile_rows = 64;
  int64_t thread_tile = 4;
  /// The most workgroups that share the context of one token's attention.
  int64_t context_splits = 32;
};

/// `device` and `chip` are as in the target's name, such as "cuda" and "sm_89".
const Profile& profile_for(std::string_view device, std::string_view chip);
const Profile& find_profile(std::string_view name);

}  // namespace packlane::gpu
