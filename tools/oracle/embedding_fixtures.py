"""Stores llama.cpp's embeddings for a tiny, awkward BERT, which `write_bert` generates again."""

import argparse
import math
import string
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from tools._process import run_tool
from tools.oracle import llama_cpp
from tools.oracle.ggml_types import dequantize
from tools.random_tensors import RandomStream, random_matrix

FIXTURE = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "bert.npz"
POOLINGS = {"mean": 1, "cls": 2, "last": 3}
CONTEXT = 44

_WIDTH, _HEADS, _INNER_WIDTH, _LAYERS = 96, 4, 160, 2
_CONTROL = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"]
_WORDS = [*_CONTROL, *string.ascii_lowercase, *(f"\u2581{letter}" for letter in string.ascii_lowercase)]

TEXTS = [RandomStream(f"text {count}").integers(len(_WORDS), count).tolist() for count in (2, 13, CONTEXT)]


def write_bert(
    path: Path,
    *,
    pooling: int | None = 1,
    packed: bool = False,
    causal: bool = False,
    zeroed: str | None = None,
) -> Path:
    """The values are those of Q8_0 whether `packed` or not. `zeroed` names a tensor to clear."""
    with closing(gguf.GGUFWriter(path, "bert")) as writer:
        writer.add_block_count(_LAYERS)
        writer.add_context_length(CONTEXT)
        writer.add_embedding_length(_WIDTH)
        writer.add_feed_forward_length(_INNER_WIDTH)
        writer.add_head_count(_HEADS)
        writer.add_layer_norm_eps(0.01)
        writer.add_causal_attention(causal)
        if pooling is not None:
            writer.add_uint32("bert.pooling_type", pooling)
        _add_vocabulary(writer)
        for name, values in _tensors():
            if values.dtype != np.uint8:
                writer.add_tensor(name, values * (name != zeroed))
            elif packed:
                writer.add_tensor(name, values, raw_dtype=gguf.GGMLQuantizationType.Q8_0)
            else:
                writer.add_tensor(name, dequantize(values, "Q8_0").reshape(len(values), -1))
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return path


def _add_vocabulary(writer: gguf.GGUFWriter) -> None:
    writer.add_tokenizer_model("bert")
    writer.add_token_list(_WORDS)
    writer.add_token_types([3 if word in _CONTROL else 1 for word in _WORDS])
    writer.add_token_type_count(2)
    writer.add_pad_token_id(0)
    writer.add_unk_token_id(1)
    writer.add_bos_token_id(2)
    writer.add_sep_token_id(3)
    writer.add_mask_token_id(4)


def _tensors() -> Iterator[tuple[str, NDArray[Any]]]:
    def floats(name: str, shape: tuple[int, ...], low: float, high: float) -> tuple[str, NDArray[Any]]:
        return name, RandomStream(name).uniform(low, high, math.prod(shape)).astype(np.float32).reshape(shape)

    yield "token_embd.weight", random_matrix(RandomStream("tokens"), "Q8_0", len(_WORDS), _WIDTH, 1.0)
    yield floats("token_types.weight", (2, _WIDTH), -1, 1)
    yield floats("position_embd.weight", (CONTEXT, _WIDTH), -1, 1)
    norms = ["token_embd_norm"]
    shapes = {
        **dict.fromkeys(("attn_q", "attn_k", "attn_v", "attn_output"), (_WIDTH, _WIDTH)),
        "ffn_up": (_INNER_WIDTH, _WIDTH),
        "ffn_down": (_WIDTH, _INNER_WIDTH),
    }
    for layer in range(_LAYERS):
        norms += [f"blk.{layer}.attn_output_norm", f"blk.{layer}.layer_output_norm"]
        for name, (rows, columns) in shapes.items():
            stem = f"blk.{layer}.{name}"
            yield f"{stem}.weight", random_matrix(RandomStream(stem), "Q8_0", rows, columns, columns**-0.5)
            yield floats(f"{stem}.bias", (rows,), -0.8, 0.8)
    for stem in norms:
        yield floats(f"{stem}.weight", (_WIDTH,), 0.4, 1.6)
        yield floats(f"{stem}.bias", (_WIDTH,), -0.5, 0.5)


def main() -> None:
    argparse.ArgumentParser(
        prog="python -m tools.oracle.embedding_fixtures", description=__doc__
    ).parse_args()
    vectors = []
    with tempfile.TemporaryDirectory() as folder:
        for pooling in POOLINGS.values():
            model = write_bert(Path(folder) / "bert.gguf", pooling=pooling)
            vectors.append([llama_cpp.embedding(model, tokens, threads=1) for tokens in TEXTS])
    np.savez(FIXTURE, vectors=np.array(vectors))


if __name__ == "__main__":
    run_tool(main)
