#include "packlane/memory/weight_form_resolver.h"

#include "base/text.h"
#include "tensor/storage.h"

namespace packlane {
namespace {

/// A matrix of blocks, or a stack of them, such as the experts of a layer.
bool is_block_matrix(const TensorSpec& spec) {
  const TensorEncoding encoding = spec.stored_encoding();
  return (spec.rank() == 2 || spec.rank() == 3) && !encoding.is_per_element() &&
         !encoding.is_opaque() && encoding.divides_rows(spec.shape);
}

/// Plain F32 and integers have no wider form to fall back on.
bool can_be_widened(const TensorSpec& spec) {
  return !spec.stored_encoding().is_dense() || spec.dtype == DType::kF16 ||
         spec.dtype == DType::kBF16;
}

}  // namespace

std::string_view name_of(Residency residency) {
  return residency == Residency::kPacked ? "packed" : "widened";
}

WeightForm WeightFormResolver::resolve(const TensorSpec& stored) const {
  const auto& takes = policy_.capabilities.takes;
  return !takes || !can_be_widened(stored) || takes(stored) ? kept(stored) : widened(stored);
}

WeightForm WeightFormResolver::kept(const TensorSpec& stored) const {
  WeightForm form = {stored.stored_encoding(), stored.block_order(), Residency::kPacked,
                     text(policy_.capabilities.target_text(), " computes on ", storage_name(stored),
                          " as stored")};
  if (!is_block_matrix(stored)) {
    return form;
  }
  if (policy_.forced_order) {
    form.order = policy_.forced_order;
    form.reason += text(", in the forced order ", form.order->name());
  } else if (form.order) {
    form.reason += text(", in its stated order ", form.order->name());
  } else if (policy_.capabilities.feed_order) {
    form.order = policy_.capabilities.feed_order;
    form.reason += text(", in its feed order ", form.order->name());
  }
  return form;
}

WeightForm WeightFormResolver::widened(const TensorSpec& stored) const {
  const TensorSpec wide = {stored.shape, DType::kF32};
  const auto identity = stored.identity();
  const std::string tensor = "tensor " + (identity ? in_quotes(*identity) : to_string(stored));
  const std::string cause =
      text(policy_.capabilities.target_text(), " has no kernel for ", storage_name(stored));
  const std::string growth = text("from ", size_text(stored.stored_bytes()), " to ",
                                  size_text(wide.stored_bytes()), " of F32");
  if (format_of(stored) == nullptr) {
    fail(tensor, ": ", cause, ", and no format is registered that decodes it");
  }
  if (policy_.profile.strict) {
    fail(tensor, ": ", cause, ", and the strict profile ", in_quotes(policy_.profile.name),
         " does not allow widening it ", growth);
  }
  return {wide.stored_encoding(), std::nullopt, Residency::kWidened,
          text(cause, ", so it is widened once, ", growth)};
}

}  // namespace packlane
