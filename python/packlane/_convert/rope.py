"""A checkpoint's rotary embedding, as GGUF keys and tensors."""

import math
from collections.abc import Collection

import gguf
import numpy as np

from .._system.fields import Fields
from .checkpoint import Floats


def rope_table(config: Fields) -> Fields:
    """transformers 5 has `rope_parameters`. Before, the base stood beside a table called `rope_scaling`."""
    if "rope_parameters" not in config:
        return config.table("rope_scaling")
    if "rope_scaling" in config and config.values["rope_scaling"] != config.values["rope_parameters"]:
        raise config.error("rope_scaling", "differs from rope_parameters; keep one of them")
    return config.table("rope_parameters")


def rope_type(table: Fields) -> str:
    return table.get("rope_type", str, table.get("type", str, "default")).lower()


class Rope:
    def __init__(self, table: Fields, config: Fields, head_size: int, types: Collection[str]) -> None:
        """`types` are those that readers apply to this architecture."""
        table.require_neutral({"full_attention": None, "mrope_section": None})
        self._table = table
        self._type = rope_type(table)
        if self._type not in types:
            raise table.error("rope_type", f"{self._type!r} is not supported ({', '.join(types)} are)")
        # Phi-3's configs have called LongRoPE by three names.
        self._is_long = "longrope" in types and self._type in ("longrope", "su", "yarn")
        self._base = table.positive("rope_theta", config.positive("rope_theta", 10000.0))
        share = table.positive("partial_rotary_factor", config.positive("partial_rotary_factor", 1.0))
        self.dimensions = int(head_size * share)
        if self.dimensions % 2 or not 0 < self.dimensions <= head_size:
            raise config.error("head_dim", f"= {head_size} cannot rotate {self.dimensions} elements in pairs")
        self._context = config.count("max_position_embeddings")
        key = "original_max_position_embeddings"
        self.original_context = config.count(key, table.count(key, self._context))

        self._factor = 1.0
        self.tensors: dict[str, Floats] = {}
        if self._is_long:
            self.tensors = {f"rope_factors_{end}.weight": self._divisors(end) for end in ("long", "short")}
            self._amplitude = table.positive("attention_factor", self._long_amplitude())
        elif self._type != "default":
            self._factor = table.positive("factor")
            if self._type == "llama3":
                self.tensors = {"rope_freqs.weight": self._llama3_divisors()}
            elif self._type == "yarn":
                table.require_neutral({"mscale": None, "mscale_all_dim": None})

    def write(self, writer: gguf.GGUFWriter) -> None:
        writer.add_rope_dimension_count(self.dimensions)
        writer.add_rope_freq_base(self._base)
        if self._is_long:
            writer.add_rope_scaling_attn_factors(self._amplitude)
        elif self._type in ("linear", "yarn"):
            writer.add_rope_scaling_type(gguf.RopeScalingType(self._type))
            writer.add_rope_scaling_factor(self._factor)
            if self._type == "yarn":
                self._write_yarn(writer)

    def _write_yarn(self, writer: gguf.GGUFWriter) -> None:
        """Some configs also have `attn_factor` and `extrapolation_factor`, which transformers ignores."""
        table = self._table
        writer.add_rope_scaling_orig_ctx_len(self.original_context)
        usual_gain = 1 + 0.1 * math.log(max(self._factor, 1))
        if not math.isclose(gain := table.positive("attention_factor", usual_gain), usual_gain):
            writer.add_rope_scaling_attn_factors(gain / usual_gain)
        if "beta_fast" in table:
            writer.add_rope_scaling_yarn_beta_fast(table.positive("beta_fast"))
        if "beta_slow" in table:
            writer.add_rope_scaling_yarn_beta_slow(table.positive("beta_slow"))
        if not table.get("truncate", bool, True):
            writer.add_bool(f"{writer.arch}.rope.scaling.yarn_truncate", False)

    def _llama3_divisors(self) -> Floats:
        """Slow frequencies are divided by `factor`, fast ones are kept, and those between are blended."""
        low = self._table.positive("low_freq_factor", 1.0)
        high = self._table.positive("high_freq_factor", 4.0)
        if high <= low:
            raise self._table.error("high_freq_factor", "must exceed low_freq_factor")
        frequencies = self._base ** -(np.arange(0, self.dimensions, 2) / self.dimensions)
        turns = self.original_context * frequencies / (2 * math.pi)
        kept = np.clip((turns - low) / (high - low), 0, 1)
        return np.asarray(1 / (kept + (1 - kept) / self._factor), dtype=np.float32)

    def _divisors(self, end: str) -> Floats:
        key, count = f"{end}_factor", self.dimensions // 2
        divisors = self._table.positives(key)
        if len(divisors) != count:
            raise self._table.error(key, f"has {len(divisors)} entries for {count} frequencies")
        return np.array(divisors, dtype=np.float32)

    def _long_amplitude(self) -> float:
        stretch = self._table.positive("factor", self._context / self.original_context)
        if stretch <= 1 or self.original_context == 1:
            return 1.0
        return math.sqrt(1 + math.log(stretch) / math.log(self.original_context))
