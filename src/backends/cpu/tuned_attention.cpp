#include "backends/cpu/tuned_converters.h"
#include "kernels/abi/abi.h"
#include "ops/nn/decoder_ops.h"
#include "ops/nn/slots.h"

namespace packlane {
namespace {

/// Gives the two caches if it appends, and then the output if it attends.
SsaValues emit_attention(ConversionContext& context, const Node& node, const SsaValues& operands,
                         bool appends, bool attends) {
  const Shape& queries = operands[kQueries].spec.shape;
  const Shape& cache = operands[kKeyCache].spec.shape;
  const SpanKind kind = span_kind(operands[kSpan].spec, queries[0]);
  const int64_t slots = slot_count(operands[kKeys].spec, operands[kKeyCache].spec);
  const auto pairing = node.attributes.flag("pairs_halves") ? kernels::Pairing::kHalves
                                                            : kernels::Pairing::kAdjacent;
  const auto options = AttentionOptions::parse(node.attributes);
  const auto extras = AttentionExtras<SsaValue>::parse(operands, node.attributes);
  Dispatch dispatch(context);
  const auto read_if = [&](bool wanted, const std::optional<SsaValue>& operand) {
    return dispatch.read(wanted ? operand : std::nullopt);
  };
  const auto cache_at = [&](size_t index) {
    return appends ? dispatch.update(operands[index]) : dispatch.read(operands[index]);
  };
  const auto kind_of = [&](size_t index) {
    const auto kind = cache_kind_of(operands[index].spec).value_or(kernels::CacheKind::kF16);
    return dispatch.number(static_cast<int64_t>(kind));
  };
  const auto bits_of = [&](size_t index) {
    return dispatch.number(operands[index].spec.stored_encoding().bits());
  };
  std::vector arguments = {read_if(attends, operands[kQueries]),
                           read_if(appends, operands[kKeys]),
                           read_if(appends, operands[kValues]),
                           read_if(attends, extras.query_norm),
                           read_if(appends, extras.key_norm),
                           dispatch.read(extras.cosines),
                           dispatch.read(extras.sines),
                           cache_at(kKeyCache),
                           cache_at(kValueCache),
                           dispatch.read(operands[kSpan]),
                           attends ? dispatch.write(node.outputs[0]) : dispatch.number(0),
                           dispatch.number(queries[0]),
                           dispatch.number(queries[1] / cache[2]),
                           dispatch.number(cache[0] / slots),
                           dispatch.number(cache[2]),
                           dispatch.number(cache[1]),
                           dispatch.number(extras.cosines ? extras.cosines->spec.shape[1] : 0),
                           dispatch.number(static_cast<int64_t>(pairing)),
                           dispatch.real(extras.epsilon),
                           dispatch.real(options.scale),
                           dispatch.real(options.soft_cap),
                           dispatch.number(options.window),
                           dispatch.number(int64_t{options.bidirectional}),
                           kind_of(kKeyCache),
                           bits_of(kKeyCache),
                           kind_of(kValueCache),
                           bits_of(kValueCache)};
  if (kind == SpanKind::kPlain) {
    dispatch.call_share("attention", "packlane_attention", arguments);
  } else {
    arguments.push_back(dispatch.number(slots));
    arguments.push_back(dispatch.number(int64_t{kind == SpanKind::kSlotForEachRow}));
    dispatch.call_share("attention", "packlane_slot_attention", arguments);
  }
  // Later rows see more keys, so a batch needs small shares to come out even.
  return dispatch.emit(attends ? "attention" : "append", appends ? 1 : kBalancedGroups);
}

}  // namespace

SsaValues convert_attention(ConversionContext& context, const Node& node, SsaValues operands) {
  const int64_t rows = operands[kQueries].spec.shape[0];
  // Only rows of one sequence need each other's keys.
  const bool is_one_pass =
      rows == 1 || span_kind(operands[kSpan].spec, rows) == SpanKind::kSlotForEachRow;
  const SsaValues first = emit_attention(context, node, operands, true, is_one_pass);
  operands[kKeyCache] = first[0];
  operands[kValueCache] = first[1];
  const SsaValue output =
      is_one_pass ? first[2] : emit_attention(context, node, operands, false, true)[0];
  return {output, first[0], first[1]};
}

}  // namespace packlane
