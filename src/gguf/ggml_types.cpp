#include "gguf/ggml_types.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/text.h"

namespace packlane::gguf {
namespace {

/// By id. They serve only to word a refusal: what can be read is up to the format registry.
constexpr auto kGgmlTypeNames = std::to_array<std::string_view>({
    "F32",   "F16",        "Q4_0",       "Q4_1",       "Q4_2",     "Q4_3",     "Q5_0",
    "Q5_1",  "Q8_0",       "Q8_1",       "Q2_K",       "Q3_K",     "Q4_K",     "Q5_K",
    "Q6_K",  "Q8_K",       "IQ2_XXS",    "IQ2_XS",     "IQ3_XXS",  "IQ1_S",    "IQ4_NL",
    "IQ3_S", "IQ2_S",      "IQ4_XS",     "I8",         "I16",      "I32",      "I64",
    "F64",   "IQ1_M",      "BF16",       "Q4_0_4_4",   "Q4_0_4_8", "Q4_0_8_8", "TQ1_0",
    "TQ2_0", "IQ4_NL_4_4", "IQ4_NL_4_8", "IQ4_NL_8_8", "MXFP4",    "NVFP4",    "Q1_0",
    "Q2_0",  "F8_E4M3",
});
constexpr auto kRetiredGgmlIds = std::to_array<uint32_t>({4, 5, 31, 32, 33, 36, 37, 38});
constexpr uint32_t kBitNetId = 36;

}  // namespace

const Format& format_for_ggml_id(uint32_t id) {
  std::vector<std::string_view> supported;
  for (const Format* format : all_formats()) {
    if (format->ggml_id) {
      if (std::cmp_equal(*format->ggml_id, id)) {
        return *format;
      }
      supported.emplace_back(format->name);
    }
  }
  if (id >= kGgmlTypeNames.size()) {
    fail("type id ", id, " is unknown; the file is damaged, or newer than this Packlane");
  }
  const std::string type = text("type ", kGgmlTypeNames[id], " (id ", id, ")");
  if (std::ranges::find(kRetiredGgmlIds, id) != kRetiredGgmlIds.end()) {
    fail(type, " was retired from ggml",
         id == kBitNetId ? ", and BitNet's own use of that id is not supported"
                         : "; quantize the model again");
  }
  fail(type, " is not supported yet; the supported ones are ", join(supported));
}

}  // namespace packlane::gguf
