"""Stores llama.cpp's logits for tiny, awkward models in tests/fixtures.

The models themselves are not stored: `load_fixture` generates them again, without llama.cpp.
"""

import argparse
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from packlane._errors import PacklaneError
from packlane._system.files import whole_file
from tools import _markdown
from tools._process import run_tool
from tools.generated_models import GeneratedModel, write_model
from tools.listed_models import ListedModel
from tools.oracle import llama_cpp, reference
from tools.oracle.family_cases import FAMILY_CASES
from tools.oracle.listed_cases import LISTED_CASES
from tools.random_tensors import RandomStream

FIXTURE_FOLDER = Path(__file__).resolve().parents[2] / "tests" / "fixtures"

_TOKEN_COUNT = 41
# More than one batch.
_LONG_TOKEN_COUNT = 140
_REFERENCE_TOLERANCE = 1e-3

# A case's name starts with the type of its embedding. Every vocabulary size is odd.
TYPE_CASES = {
    "f32_grouped_heads": GeneratedModel(
        width=48, head_size=8, feed_forward_width=72, vocabulary=101, weight_type="F32"
    ),
    "f16_ragged_rows": GeneratedModel(
        width=60,
        heads=5,
        kv_heads=1,
        head_size=12,
        feed_forward_width=101,
        vocabulary=67,
        tied_head=True,
        weight_type="F16",
    ),
    "bf16_linear_rope": GeneratedModel(
        width=64,
        heads=3,
        kv_heads=3,
        head_size=24,
        vocabulary=75,
        rope_scaling="linear",
        rope_factor=4.0,
        norm_epsilon=0.05,
        weight_type="BF16",
    ),
    "q8_0_chat": GeneratedModel(layers=3, vocabulary=271, tied_head=True, tokenizer=True, weight_type="Q8_0"),
    "q4_0_biases": GeneratedModel(
        width=160, head_size=32, feed_forward_width=224, vocabulary=99, biases=True, weight_type="Q4_0"
    ),
    "q4_1_yarn": GeneratedModel(
        vocabulary=83,
        rope_scaling="yarn",
        rope_factor=4.0,
        rope_original_context=16,
        weight_type="Q4_1",
    ),
    # What llama-quantize makes of Q4_K_M when rows do not divide into blocks of 256, or of 32.
    "q5_0_fallbacks": GeneratedModel(
        head_size=8,
        feed_forward_width=140,
        vocabulary=131,
        weight_type="Q5_0",
        types={"output": "Q8_0", "blk.1.attn_v": "Q8_0", "*.attn_output": "F16", "*.ffn_down": "F16"},
    ),
    "q5_1_rope_freqs": GeneratedModel(
        heads=3,
        kv_heads=1,
        head_size=64,
        vocabulary=91,
        tied_head=True,
        rope_base=500000.0,
        rope_freqs=True,
        weight_type="Q5_1",
    ),
    "q4_k_mixed_qkv": GeneratedModel(
        width=512,
        heads=8,
        head_size=32,
        feed_forward_width=768,
        vocabulary=109,
        weight_type="Q4_K",
        types={"blk.1.attn_v": "Q6_K", "blk.0.ffn_down": "Q6_K", "output": "Q6_K"},
    ),
    # A long original context gives YaRN's ramp both a start and an end inside the head.
    "q5_k_long_yarn": GeneratedModel(
        width=512,
        heads=12,
        kv_heads=3,
        head_size=64,
        feed_forward_width=256,
        vocabulary=77,
        context=4096,
        tied_head=True,
        rope_scaling="yarn",
        rope_factor=8.0,
        rope_original_context=512,
        rope_attention_factor=0.8,
        weight_type="Q5_K",
    ),
    "q6_k_every_type": GeneratedModel(
        width=768,
        heads=4,
        kv_heads=1,
        head_size=128,
        feed_forward_width=512,
        vocabulary=115,
        tied_head=True,
        weight_type="Q6_K",
        types={
            "blk.0.attn_q": "Q4_0",
            "blk.0.attn_k": "Q5_K",
            "blk.0.attn_v": "F16",
            "blk.0.attn_output": "Q5_1",
            "blk.0.ffn_gate": "Q4_K",
            "blk.0.ffn_up": "Q8_0",
            "blk.1.attn_q": "BF16",
            "blk.1.attn_k": "Q4_1",
            "blk.1.ffn_gate": "F32",
            "blk.1.ffn_up": "Q5_0",
        },
    ),
    "iq2_s_codebooks": GeneratedModel(
        width=512,
        heads=4,
        head_size=64,
        feed_forward_width=768,
        vocabulary=93,
        weight_type="IQ2_S",
        types={
            "*.attn_q": "IQ2_XXS",
            "*.attn_k": "IQ3_XXS",
            "*.attn_v": "IQ3_S",
            "*.attn_output": "IQ4_NL",
            "*.ffn_gate": "IQ1_S",
            "blk.0.ffn_up": "IQ1_M",
            "*.ffn_down": "IQ2_XS",
            "output": "IQ4_XS",
        },
    ),
    "q3_k_few_bits": GeneratedModel(
        width=512,
        heads=4,
        head_size=64,
        feed_forward_width=768,
        vocabulary=87,
        weight_type="Q3_K",
        types={
            "*.attn_q": "Q2_K",
            "*.attn_k": "F8_E4M3",
            "*.attn_v": "MXFP4",
            "*.attn_output": "NVFP4",
            "*.ffn_gate": "TQ1_0",
            "blk.0.ffn_up": "Q1_0",
            "*.ffn_down": "TQ2_0",
            "output": "Q2_0",
        },
    ),
}
CASES: dict[str, GeneratedModel | ListedModel] = {**TYPE_CASES, **FAMILY_CASES, **LISTED_CASES}


@dataclass(frozen=True)
class Fixture:
    model: Path
    tokens: list[int]
    logits: NDArray[np.float32]
    """llama.cpp's on the file, at its defaults: rounded activations and an F16 KV cache."""
    f32_logits: NDArray[np.float32]
    """llama.cpp's on the file's exact F32 expansion, with an F32 KV cache."""


def load_fixture(name: str, folder: Path) -> Fixture:
    """Writes the case's model into `folder`, and reads what llama.cpp made of it."""
    model = folder / f"{name}.gguf"
    tensor_sha256 = write_model(CASES[name], model)
    with np.load(FIXTURE_FOLDER / f"{name}.npz") as stored:
        if tensor_sha256 != stored["tensor_sha256"].item():
            raise PacklaneError(
                f"{name}: the generated weights are not those that the stored logits came from. "
                f"If the case changed on purpose, run: python -m tools.oracle.make_fixtures {name}"
            )
        return Fixture(model, stored["tokens"].tolist(), stored["logits"], stored["f32_logits"])


def _make_fixture(name: str, folder: Path) -> list[str]:
    """Returns the case's row of the report."""
    case = CASES[name]
    packed, expanded = folder / f"{name}.gguf", folder / f"{name}-f32.gguf"
    tensor_sha256 = write_model(case, packed)
    write_model(case, expanded, expand_to_f32=True)

    tokens = RandomStream(name).integers(
        case.vocabulary, _LONG_TOKEN_COUNT if name in LISTED_CASES else _TOKEN_COUNT
    )
    # The table's ends are where a gather from padded tiles goes wrong.
    tokens[1:3] = case.vocabulary - 1, 0
    logits = llama_cpp.logits(packed, tokens, threads=1)
    f32_logits = llama_cpp.logits(expanded, tokens, f32_attention=True, threads=1)

    # The NumPy reference knows only plain llama models.
    exact = reference.logits(expanded, tokens) if name in TYPE_CASES else f32_logits
    f32_error = np.abs(f32_logits - exact).max()
    if not f32_error <= _REFERENCE_TOLERANCE:
        raise PacklaneError(f"{name}: llama.cpp in f32 and the reference disagree by {f32_error:.2g}")
    with whole_file(FIXTURE_FOLDER / f"{name}.npz") as draft:
        np.savez_compressed(
            draft, tokens=tokens, logits=logits, f32_logits=f32_logits, tensor_sha256=tensor_sha256
        )
    error = logits - exact
    figures = (
        exact.std(),
        f32_error,
        np.abs(error).max(),
        np.sqrt(np.mean(error * error)),
        reference.mean_kl_divergence(exact, logits),
    )
    return [name, *(f"{figure:.2g}" for figure in figures)]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.oracle.make_fixtures", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="CASE", help="default: all")
    names = parser.parse_args().names or list(CASES)
    if unknown := [name for name in names if name not in CASES]:
        parser.error(f"no case {', '.join(unknown)}; choose from {', '.join(CASES)}")
    with tempfile.TemporaryDirectory() as folder:
        rows = [_make_fixture(name, Path(folder)) for name in names]
    print("llama.cpp against the NumPy reference, or for a family against itself in f32:\n")
    header = ["Case", "Logit deviation", "Largest error in f32", "Largest error", "RMS error", "Mean KL"]
    print(_markdown.table(header, rows))


if __name__ == "__main__":
    run_tool(main)
