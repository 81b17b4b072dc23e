// What an output may replace.
#include "base/files.h"

#include <sys/stat.h>

#include "iree_tools.h"

namespace packlane::testing {
namespace {

namespace fs = std::filesystem;

TEST(an_output_is_written_through_a_link_and_keeps_its_permissions) {
  const check::TempFolder folder;
  fs::create_symlink("target", folder / "link");
  write_file(folder / "link", "old");
  fs::permissions(folder / "target", fs::perms::owner_read | fs::perms::owner_write);
  write_file(folder / "link", "new");
  CHECK(fs::is_symlink(folder / "link"));
  CHECK_EQ(contents_of(folder / "target"), "new");
  CHECK((fs::status(folder / "target").permissions() & fs::perms::others_read) == fs::perms::none);
}

TEST(an_output_replaces_no_pipe_and_no_model) {
  const check::TempFolder folder;
  CHECK_EQ(::mkfifo((folder / "pipe").c_str(), 0600), 0);
  CHECK_THROWS(write_file(folder / "pipe", "new"), "it is not a regular file");
  write_file(folder / "model", "GGUF");
  CHECK_THROWS(write_file(folder / "model", "new"), "it is a GGUF file");
  CHECK_EQ(contents_of(folder / "model"), "GGUF");
}

}  // namespace
}  // namespace packlane::testing
