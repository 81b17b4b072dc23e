"""Which type each matrix of a model gets. The mixes are those of llama.cpp's `llama-quantize` (MIT)."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import gguf

from .. import _core
from .._errors import PacklaneError

MIXES = (
    *("F32", "F16", "BF16", "Q8_0", "Q8_ROW", "Q4_0", "Q4_1", "Q5_0", "Q5_1"),
    *("Q2_K", "Q2_K_S", "Q3_K_S", "Q3_K_M", "Q3_K_L", "Q4_K_S", "Q4_K_M", "Q5_K_S", "Q5_K_M", "Q6_K"),
    *("IQ4_NL", "IQ4_XS", "MXFP4", "MXFP4_MOE"),
)
FLOAT_TYPES = MIXES[:3]
_SHORT_NAMES = {"Q3_K": "Q3_K_M", "Q4_K": "Q4_K_M", "Q5_K": "Q5_K_M"}
_FILE_TYPES = {"F32": "ALL_F32", "Q8_ROW": "MOSTLY_Q8_0", "MXFP4": "MOSTLY_MXFP4_MOE"}

# Small matrices, and those that no product reads.
_NEVER_QUANTIZED = re.compile(
    r"_norm\.weight|ffn_gate_inp\.weight|altup|laurel|per_layer_model_proj|^position_embd|^token_types"
    r"|ssm_conv1d|shortconv\.conv|time_mix_(first|[wvag][012]|decay_w[12]|lerp_fused)\.|attn_rel_b"
    r"|\.position_embd|\.patch_embd|conv_dw"
)
_VALUES = re.compile(r"attn_(v|qkv|qkv_gate|kv_b)\.weight")
_EMBEDDINGS = ("token_embd.weight", "per_layer_token_embd.weight")


def parse_mix(name: str) -> str:
    mix = _SHORT_NAMES.get(name.upper(), name.upper())
    if mix not in MIXES:
        raise PacklaneError(f"cannot convert to type {name!r}; the types are {', '.join(MIXES)}")
    return mix


def file_type_of(mix: str) -> gguf.LlamaFileType:
    return gguf.LlamaFileType[_FILE_TYPES.get(mix, f"MOSTLY_{mix}")]


def is_quantizable(name: str, shape: Sequence[int]) -> bool:
    has_rows = any(size > 1 for size in shape[:-1])
    return has_rows and name.endswith("weight") and not _NEVER_QUANTIZED.search(name)


def choose_types(
    mix: str, metadata: Mapping[str, Any], row_lengths: Mapping[str, int], *, has_importance: bool
) -> dict[str, str]:
    """`row_lengths` has each matrix that is to be quantized."""
    rules = _Rules(mix, _Model.of(metadata), has_importance)
    names = sorted(row_lengths, key=lambda name: (_layer_of(name), name))
    types = dict.fromkeys(names, rules.usual)
    if mix == "MXFP4_MOE":
        types = {name: "MXFP4" if "exps." in name else "Q8_0" for name in names}
    if mix not in (*FLOAT_TYPES, "Q8_ROW", "MXFP4", "MXFP4_MOE"):
        values = list(filter(_VALUES.search, names))
        types |= {name: rules.for_values(index, len(values)) for index, name in enumerate(values)}
        for index, name in enumerate(name for name in names if "ffn_down" in name):
            types[name] = rules.for_down(_layer_of(name) if rules.model.experts > 1 else index)
        types |= {name: rules.for_attention_output() for name in names if "attn_output.weight" in name}
        types |= {name: "Q8_0" for name in names if "attn_k.weight" in name and rules.model.experts == 8}
    if mix not in (*FLOAT_TYPES, "Q8_ROW"):
        heads = ["output.weight"] if "output.weight" in types else _EMBEDDINGS
        types |= {name: rules.for_head() for name in heads if name in types}
    return {name: _core.weight_type_for_rows(kind, row_lengths[name]) for name, kind in types.items()}


def _layer_of(name: str) -> int:
    layer = re.match(r"blk\.(\d{1,9})\.", name)
    return int(layer[1]) if layer else -1


@dataclass(frozen=True)
class _Model:
    is_falcon: bool
    layers: int
    experts: int
    queries_per_key: int

    @classmethod
    def of(cls, metadata: Mapping[str, Any]) -> "_Model":
        architecture = metadata.get("general.architecture")

        def count(key: str) -> int:
            value = metadata.get(f"{architecture}.{key}")
            value = value[0] if isinstance(value, list) and value else value
            return value if isinstance(value, int) else 0

        heads, kv_heads = count("attention.head_count"), count("attention.head_count_kv")
        sharing = heads // kv_heads if kv_heads else 1
        return cls(architecture == "falcon", count("block_count"), count("expert_count"), sharing)


def _is_favoured(index: int, count: int) -> bool:
    """The first and the last eighth of the layers, and every third between them."""
    return not count // 8 <= index < 7 * count // 8 or (index - count // 8) % 3 == 2


@dataclass(frozen=True)
class _Rules:
    """Each method lists the mixes that spend more bits on that kind of matrix."""

    mix: str
    model: _Model
    has_importance: bool

    @property
    def usual(self) -> str:
        return re.sub("_([SML]|MOE)$", "", self.mix)

    def _pick(self, exceptions: Mapping[str, str | None]) -> str:
        return exceptions.get(self.mix) or self.usual

    def for_head(self) -> str:
        return "Q8_0" if self.usual in ("Q8_0", "MXFP4") or self.model.is_falcon else "Q6_K"

    def for_values(self, index: int, count: int) -> str:
        if self.model.experts == 8:
            return "Q8_0"
        is_shared = self.model.queries_per_key >= 4
        chosen = self._pick(
            {
                "Q2_K": "Q4_K" if is_shared else "Q3_K",
                "Q2_K_S": "Q4_K" if is_shared else None,
                "Q3_K_M": "Q5_K" if index < 2 else "Q4_K",
                "Q3_K_L": "Q5_K",
                "Q4_K_S": "Q5_K" if index < 4 else None,
                **dict.fromkeys(("Q4_K_M", "Q5_K_M"), "Q6_K" if _is_favoured(index, count) else None),
                **dict.fromkeys(("IQ4_NL", "IQ4_XS"), "Q5_K" if is_shared else None),
            }
        )
        has_70b_shape = self.model.layers == 80 and self.model.queries_per_key > 1
        return "Q5_K" if has_70b_shape and chosen in ("Q3_K", "Q4_K") else chosen

    def for_down(self, layer: int) -> str:
        is_first, is_early = layer < self.model.layers // 16, layer < self.model.layers // 8
        is_favoured = _is_favoured(layer, self.model.layers)
        exceptions = {
            "Q2_K": "Q3_K",
            "Q2_K_S": "Q4_K" if is_early else None,
            "Q3_K_M": "Q5_K" if is_first else "Q4_K",
            "Q3_K_L": "Q5_K",
            "Q4_K_S": "Q5_K" if is_early else None,
            **dict.fromkeys(("Q4_K_M", "Q5_K_M"), "Q6_K" if is_favoured else None),
        }
        if is_early and self.has_importance:
            exceptions |= {"Q4_0": "Q4_1", "Q5_0": "Q5_1"}
        elif is_early:
            exceptions |= dict.fromkeys(("IQ4_NL", "IQ4_XS"), "Q5_K")
        if self.model.is_falcon:
            exceptions |= {
                "Q3_K_M": "Q5_K" if is_first else "Q4_K" if is_favoured else None,
                "Q3_K_L": "Q4_K",
                "Q4_K_S": None,
                "Q4_K_M": "Q6_K" if is_first else "Q5_K" if is_favoured else None,
            }
        return self._pick(exceptions)

    def for_attention_output(self) -> str:
        if self.model.is_falcon:
            return self._pick({"Q3_K_L": "Q4_K"})
        if self.model.experts == 8:
            mixes = ("Q2_K", "Q3_K_S", "Q3_K_M", "Q4_K_S", "Q4_K_M", "IQ4_NL", "IQ4_XS")
            return self._pick(dict.fromkeys(mixes, "Q5_K"))
        return self._pick({"Q2_K": "Q3_K", "Q3_K_M": "Q4_K", "Q3_K_L": "Q5_K"})
