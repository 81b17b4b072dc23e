"""Stores llama.cpp's results for tiny embedding models and rerankers, which the tests generate again."""

import argparse
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from tools._process import run_tool
from tools.generated_models import write_model
from tools.listed_models import KeyValue, ListedModel
from tools.model_lists import ModelList, Sizes
from tools.oracle import llama_cpp
from tools.oracle.make_fixtures import FIXTURE_FOLDER
from tools.random_tensors import RandomStream

FIXTURE = FIXTURE_FOLDER / "pooled.npz"
_SIZES = Sizes(layers=2, heads=4, kv_heads=4, head_size=16, vocabulary=320, context=96)
TEXTS = [RandomStream(f"text {count}").integers(_SIZES.vocabulary, count).tolist() for count in (2, 13, 70)]

_MEAN, _CLS, _LAST, _RANK = 1, 2, 3, 4
_ENCODER: dict[str, KeyValue] = {"attention.causal": False, "attention.layer_norm_epsilon": 0.01}
RERANK_TEMPLATE = "<s>Query: {query}\nDocument: {document}</s>Relevant?"


def _bert(architecture: str, pooling: int) -> ListedModel:
    """The reranker is like XLM-R's, with one token type, since llama.cpp never uses a second."""
    model, is_nomic = ModelList(architecture, _SIZES, last_norm=""), architecture == "nomic-bert"
    model.norms("token_embd_norm", bias=True)
    model.add("token_types", 1 + is_nomic, _SIZES.width)
    if not is_nomic:
        model.add("position_embd", _SIZES.context, _SIZES.width)
        model.add("cls", _SIZES.width, _SIZES.width, bias=True)
        model.add("cls.output", 1, _SIZES.width, bias=True)
    for layer in range(_SIZES.layers):
        model.start_layer(layer)
        model.norms("attn_output_norm", "layer_output_norm", bias=True)
        model.add("attn_qkv", 3 * _SIZES.width, _SIZES.width, bias=not is_nomic)
        model.add("attn_output", _SIZES.width, _SIZES.width, bias=not is_nomic)
        model.feed_forward(gate=is_nomic)
    keys: dict[str, KeyValue] = {"pooling_type": pooling, "tokenizer.ggml.token_type_count": 1 + is_nomic}
    return model.finish(_ENCODER | keys | ({"rope.freq_base": 1000.0} if is_nomic else {}), tokenizer=True)


def _modern_bert(pooling: int) -> ListedModel:
    model = ModelList("modern-bert", replace(_SIZES, layers=4))
    model.norms("token_embd_norm")
    if pooling == _RANK:
        model.add("cls", _SIZES.width, _SIZES.width)
        model.norms("cls.norm")
        model.add("cls.output", 1, _SIZES.width, bias=True)
    for layer in range(4):
        model.start_layer(layer, "ffn_norm", *["attn_norm"] * (layer > 0))
        model.add("attn_qkv", 3 * _SIZES.width, _SIZES.width)
        model.add("attn_output", _SIZES.width, _SIZES.width)
        model.add("ffn_up", 2 * _SIZES.feed_forward_width, _SIZES.width)
        model.add("ffn_down", _SIZES.width, _SIZES.feed_forward_width)
    keys: dict[str, KeyValue] = {
        "pooling_type": pooling,
        "attention.sliding_window": 8,
        "attention.sliding_window_pattern": 3,
        "rope.freq_base": 160000.0,
        "rope.freq_base_swa": 100.0,
    }
    return model.finish(_ENCODER | keys, tokenizer=True)


def _gemma_embedding() -> ListedModel:
    model = ModelList("gemma-embedding", replace(_SIZES, layers=6, kv_heads=1, head_size=32))
    model.add("dense_2", 96, _SIZES.width)
    model.add("dense_3", _SIZES.width, 96)
    for layer in range(6):
        model.start_layer(layer, "attn_norm", "post_attention_norm", "ffn_norm", "post_ffw_norm")
        model.attention()
        model.feed_forward()
    keys: dict[str, KeyValue] = {
        "pooling_type": _MEAN,
        "attention.causal": False,
        "attention.sliding_window": 8,
        "rope.freq_base": 1e6,
        "dense_2_feat_in": _SIZES.width,
        "dense_2_feat_out": 96,
        "dense_3_feat_in": 96,
        "dense_3_feat_out": _SIZES.width,
    }
    return model.finish(keys, tokenizer=True)


def _qwen3(pooling: int) -> ListedModel:
    model = ModelList("qwen3", replace(_SIZES, kv_heads=2, head_size=32))
    if pooling == _RANK:
        model.add("cls.output", 2, _SIZES.width)
        model.keys |= {
            "classifier.output_labels": ["yes", "no"],
            "tokenizer.chat_template.rerank": RERANK_TEMPLATE,
        }
    for layer in range(_SIZES.layers):
        model.start_layer(layer, "attn_norm", "ffn_norm")
        model.attention()
        model.feed_forward()
    return model.finish({"pooling_type": pooling, "rope.freq_base": 1e6}, tokenizer=True)


POOLED_CASES = {
    "nomic-bert": _bert("nomic-bert", _MEAN),
    "bert-reranker": _bert("bert", _RANK),
    "modern-bert": _modern_bert(_CLS),
    "modern-bert-reranker": _modern_bert(_RANK),
    "gemma-embedding": _gemma_embedding(),
    "qwen3-embedding": _qwen3(_LAST),
    "qwen3-reranker": _qwen3(_RANK),
}


def main() -> None:
    argparse.ArgumentParser(prog="python -m tools.oracle.pooled_cases", description=__doc__).parse_args()
    results: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as folder:
        for name, case in POOLED_CASES.items():
            write_model(case, model := Path(folder) / "model.gguf", expand_to_f32=True)
            results[name] = [llama_cpp.embedding(model, tokens, threads=1) for tokens in TEXTS]
    np.savez(FIXTURE, **results)


if __name__ == "__main__":
    run_tool(main)
