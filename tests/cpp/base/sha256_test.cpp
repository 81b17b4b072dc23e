// The expected digests are the examples of FIPS 180-2.
#include "base/sha256.h"

#include "check.h"

namespace packlane::testing {
namespace {

std::string digest_of(std::string_view piece, int repeats = 1) {
  Sha256 hash;
  for (int i = 0; i < repeats; ++i) {
    hash.add(std::as_bytes(std::span(piece)));
  }
  return hash.finish();
}

TEST(sha256_gives_the_published_digests) {
  CHECK_EQ(digest_of("abc"), "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
  CHECK_EQ(digest_of("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq"),
           "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
  CHECK_EQ(digest_of(std::string(125, 'a'), 8000),
           "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0");
}

}  // namespace
}  // namespace packlane::testing
