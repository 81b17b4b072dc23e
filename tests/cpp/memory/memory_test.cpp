// How a weight's form and placement are decided, and how the loader acts on the decision.
#include "check.h"
#include "gguf_builder.h"
#include "packlane/gguf/loader.h"
#include "random_tensors.h"
#include "refusals.h"

namespace packlane::testing {
namespace {

TensorSpec stored_as(std::string_view format_name, const Shape& shape = {10, 512}) {
  const Format& format = find_format(format_name);
  return TensorSpec{shape, format.dtype}.with_tensor_encoding(format.encoding).with_identity("w");
}

/// For a target whose only kernel is that of Q8_0.
WeightPolicy toy_policy(std::string_view profile = "desktop") {
  const auto is_q8_0 = [](const TensorSpec& spec) {
    return spec.stored_encoding().kind() == "Q8_0";
  };
  return {find_profile(profile),
          {.takes = is_q8_0, .feed_order = BlockOrder::row_tiles(8), .target = "toy"}};
}

std::string decision_on(const TensorSpec& spec, std::string_view name) {
  const auto entry = spec.metadata.find(std::string(kDecisionPrefix).append(name));
  return entry == spec.metadata.end() ? "(none)" : std::any_cast<std::string>(entry->second);
}

TEST(what_a_kernel_takes_is_kept_under_every_profile) {
  for (const Profile& profile : all_profiles()) {
    const check::Context context(profile.name);
    const WeightForm form = WeightFormResolver(toy_policy(profile.name)).resolve(stored_as("Q8_0"));
    CHECK_EQ(form.encoding, find_encoding("Q8_0"));
    CHECK_EQ(form.residency, Residency::kPacked);
    CHECK_EQ(form.reason, "target toy computes on Q8_0 as stored, in its feed order ROW_TILES_8");
  }
}

TEST(with_no_target_all_is_kept_and_no_order_is_decided) {
  for (const Format* format : all_formats()) {
    const check::Context context(format->name);
    const TensorSpec spec = resolve_weight(stored_as(format->name), {}).spec;
    CHECK_EQ(spec.tensor_encoding(), format->encoding);
    CHECK_EQ(spec.dtype, format->dtype);
    CHECK(!spec.block_order());
  }
}

TEST(what_no_kernel_takes_is_widened_and_reported) {
  const std::pair<std::string, std::string> sizes[] = {
      {"Q4_K", "2.9 kB"}, {"F16", "10.2 kB"}, {"BF16", "10.2 kB"}};
  for (const auto& [format, size] : sizes) {
    const TensorSpec stored = stored_as(format).with_block_order(BlockOrder::input_block_major());
    const TensorSpec spec = resolve_weight(stored, toy_policy()).spec;
    CHECK_EQ(to_string(spec), "f32[10, 512]");
    CHECK_EQ(spec.tensor_encoding(), TensorEncoding::dense(4));
    CHECK_EQ(decision_on(spec, "residency"), "widened");
    CHECK_EQ(decision_on(spec, "widened_from"), format);
    std::string reason = "target toy has no kernel for " + format;
    reason += ", so it is widened once, from " + size + " to 20.5 kB of F32";
    CHECK_EQ(decision_on(spec, "form"), reason);
  }
}

TEST(a_strict_profile_refuses_to_widen) {
  CHECK_THROWS(resolve_weight(stored_as("Q4_K"), toy_policy("edge")),
               "tensor 'w': target toy has no kernel for Q4_K, and the strict profile 'edge' does "
               "not allow widening it from 2.9 kB to 20.5 kB of F32");
  CHECK_THROWS(resolve_weight(stored_as("F16").with_identity(std::nullopt), toy_policy("mobile")),
               "tensor f16[10, 512]: target toy has no kernel for F16");
}

TEST(what_has_no_wider_form_is_kept_even_under_a_strict_profile) {
  for (const DType dtype : {DType::kF32, DType::kI8, DType::kI32}) {
    const WeightDecision decision = resolve_weight({{4, 6}, dtype}, toy_policy("edge"));
    CHECK_EQ(decision.form.residency, Residency::kPacked);
    CHECK_EQ(decision.spec.dtype, dtype);
  }
}

TEST(bytes_that_nothing_decodes_cannot_be_widened) {
  const TensorSpec spec = stored_as("F32").with_tensor_encoding(TensorEncoding::opaque("Odd", 99));
  CHECK_THROWS(resolve_weight(spec, toy_policy()),
               "tensor 'w': target toy has no kernel for Opaque(Odd,99), and no format");
}

TEST(a_forced_order_beats_a_stated_one_which_beats_the_feed_order) {
  struct Case {
    std::optional<BlockOrder> forced;
    std::optional<BlockOrder> stated;
    BlockOrder expected;
    std::string reason;
  };
  const BlockOrder rows = BlockOrder::row_major();
  const BlockOrder columns = BlockOrder::input_block_major();
  const Case cases[] = {
      {std::nullopt, std::nullopt, BlockOrder::row_tiles(8), "its feed order ROW_TILES_8"},
      {std::nullopt, rows, rows, "its stated order ROW_MAJOR"},
      {rows, std::nullopt, rows, "the forced order ROW_MAJOR"},
      {columns, rows, columns, "the forced order INPUT_BLOCK_MAJOR"},
  };
  for (const Case& each : cases) {
    const check::Context context(each.reason);
    WeightPolicy policy = toy_policy();
    policy.forced_order = each.forced;
    const auto decision = resolve_weight(stored_as("Q8_0").with_block_order(each.stated), policy);
    CHECK_EQ(decision.form.order, each.expected);
    CHECK_EQ(decision.spec.block_order(), each.expected);
    CHECK(decision.form.reason.ends_with(each.reason));
  }
}

TEST(only_matrices_of_blocks_and_stacks_of_them_get_an_order) {
  WeightPolicy policy = toy_policy();
  policy.capabilities.takes = nullptr;
  policy.forced_order = BlockOrder::input_block_major();
  for (const TensorSpec& stored :
       {stored_as("F32"), stored_as("F16"), stored_as("Q8_0", {64}),
        stored_as("Q8_0", {2, 2, 3, 64}),
        stored_as("F32").with_tensor_encoding(TensorEncoding::opaque("Odd", 99))}) {
    const check::Context context(to_string(stored));
    CHECK(!resolve_weight(stored, policy).spec.block_order());
  }
  CHECK_EQ(resolve_weight(stored_as("Q8_0", {2, 3, 64}), policy).spec.block_order(),
           policy.forced_order);
}

TEST(placement_follows_from_the_form_and_the_target_and_reaches_the_spec) {
  struct Case {
    std::string format;
    bool shares_host_memory;
    Placement placement;
    std::string name;
    std::string reason;
  };
  const Case cases[] = {
      {"Q8_0", true, Placement::kMapped, "mapped", "read it in place"},
      {"Q4_K", true, Placement::kHeap, "heap", "decoded when loaded"},
      {"Q8_0", false, Placement::kDevice, "device", "target toy cannot read host memory"},
      {"Q4_K", false, Placement::kDevice, "device", "target toy cannot read host memory"},
  };
  for (const Case& each : cases) {
    const check::Context context(each.format + " " + each.name);
    WeightPolicy policy = toy_policy();
    policy.capabilities.shares_host_memory = each.shares_host_memory;
    const auto [spec, form, allocation] = resolve_weight(stored_as(each.format), policy);
    CHECK_EQ(allocation.placement, each.placement);
    CHECK(allocation.reason.find(each.reason) != std::string::npos);
    CHECK((form.reason + allocation.reason).find('\n') == std::string::npos);
    CHECK_EQ(decision_on(spec, "placement"), each.name);
    CHECK_EQ(decision_on(spec, "placement_reason"), allocation.reason);
    CHECK_EQ(decision_on(spec, "form"), form.reason);
  }
}

TEST(deciding_leaves_other_facts_alone) {
  for (const char* format : {"Q8_0", "Q4_K"}) {
    TensorSpec stored = stored_as(format);
    stored.metadata["mine"] = 7;
    const TensorSpec spec = resolve_weight(stored, toy_policy()).spec;
    CHECK_EQ(spec.identity(), "w");
    CHECK_EQ(std::any_cast<int>(spec.metadata.at("mine")), 7);
  }
}

TEST(smaller_machines_get_stricter_and_smaller_profiles) {
  const Profile& desktop = find_profile("desktop");
  const Profile& edge = find_profile("Edge");
  const Profile& mobile = find_profile("MOBILE");
  CHECK(!desktop.strict && edge.strict && mobile.strict);
  CHECK(desktop.default_context > edge.default_context);
  CHECK(edge.default_context > mobile.default_context);
  CHECK(desktop.batch_tokens > edge.batch_tokens && edge.batch_tokens > mobile.batch_tokens);
  CHECK_THROWS(find_profile("server"),
               "unknown profile 'server'; the known ones are desktop, edge, mobile");
}

GgufFile file_holding(const Tensor& weight) {
  const check::TempFolder folder;
  return GgufFile(GgufBuilder().tensor("w", weight).write(folder / "model.gguf"));
}

TEST(a_kept_weight_stays_mapped_and_only_declares_its_order) {
  const Tensor stored = RandomTensors(1).weight(find_format("Q8_0"), {11, 96});
  const GgufFile file = file_holding(stored);
  const Tensor weight = load_weight(file, "w", toy_policy("edge"));
  CHECK(weight.data().bytes().view.data() == file.data(*file.find("w")).bytes().view.data());
  CHECK_EQ(to_string(weight.spec()), "f32[11, 96] Q8_0 ROW_TILES_8");
  CHECK_EQ(decision_on(weight.spec(), "residency"), "packed");
  CHECK_EQ(decision_on(weight.spec(), "widened_from"), "(none)");
  CHECK_CLOSE(weight.to_floats(), stored.to_floats(), 0);
}

TEST(a_widened_weight_holds_the_decoded_values) {
  WeightPolicy policy;
  policy.capabilities.takes = [](const TensorSpec&) { return false; };
  RandomTensors random(2);
  for (const Format* format : all_formats()) {
    if (!format->ggml_id || format->name == "F32") {
      continue;
    }
    const check::Context context(format->name);
    // More than the 65536 elements that are decoded at a time, and ending within a row.
    const Tensor stored = random.weight(*format, {87, 768});
    const Tensor weight = load_weight(file_holding(stored), "w", policy);
    CHECK_EQ(infer_tensor_encoding(weight.data()), TensorEncoding::dense(4));
    CHECK_EQ(weight.spec().identity(), "w");
    CHECK_EQ(decision_on(weight.spec(), "widened_from"), format->name);
    CHECK_CLOSE(weight.to_floats(), stored.to_floats(), 0);
  }
}

TEST(a_refusal_while_loading_names_the_file) {
  const GgufFile file = file_holding(full({2, 3}, 1, DType::kF16));
  check_refusal([&] { load_weight(file, "w", toy_policy("edge")); }, file.path(),
                "tensor 'w': target toy has no kernel for F16");
}

}  // namespace
}  // namespace packlane::testing
