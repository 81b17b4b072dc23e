"""A tiny safetensors checkpoint with awkward shapes, for the conversion and hub tests."""

import json
import resource
from contextlib import contextmanager
from pathlib import Path

import gguf
import ml_dtypes
import numpy as np
from safetensors.numpy import save_file
from tokenizer_support import BYTE_ALPHABET

from packlane._convert import convert
from packlane._convert.encoder import Recipe

HEADS, KV_HEADS, HEAD_SIZE, WIDTH, FEED_FORWARD, VOCABULARY = 6, 2, 16, 64, 40, 271

CONFIG = {
    "architectures": ["LlamaForCausalLM"],
    "vocab_size": VOCABULARY,
    "hidden_size": WIDTH,
    "intermediate_size": FEED_FORWARD,
    "num_hidden_layers": 1,
    "num_attention_heads": HEADS,
    "num_key_value_heads": KV_HEADS,
    "head_dim": HEAD_SIZE,
    "max_position_embeddings": 128,
    "rms_norm_eps": 1e-5,
    "rope_theta": 500,
    "pad_token_id": -1,
}

SHAPES = {
    "model.embed_tokens.weight": (VOCABULARY, WIDTH),
    "model.norm.weight": (WIDTH,),
    "lm_head.weight": (VOCABULARY, WIDTH),
    "model.layers.0.input_layernorm.weight": (WIDTH,),
    "model.layers.0.post_attention_layernorm.weight": (WIDTH,),
    "model.layers.0.self_attn.q_proj.weight": (HEADS * HEAD_SIZE, WIDTH),
    "model.layers.0.self_attn.q_proj.bias": (HEADS * HEAD_SIZE,),
    "model.layers.0.self_attn.k_proj.weight": (KV_HEADS * HEAD_SIZE, WIDTH),
    "model.layers.0.self_attn.k_proj.bias": (KV_HEADS * HEAD_SIZE,),
    "model.layers.0.self_attn.v_proj.weight": (KV_HEADS * HEAD_SIZE, WIDTH),
    "model.layers.0.self_attn.v_proj.bias": (KV_HEADS * HEAD_SIZE,),
    "model.layers.0.self_attn.o_proj.weight": (WIDTH, HEADS * HEAD_SIZE),
    "model.layers.0.mlp.gate_proj.weight": (FEED_FORWARD, WIDTH),
    "model.layers.0.mlp.up_proj.weight": (FEED_FORWARD, WIDTH),
    "model.layers.0.mlp.down_proj.weight": (WIDTH, FEED_FORWARD),
}

BYTE_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True, "use_regex": True}

MODULES = [
    {"path": "", "type": "sentence_transformers.models.Transformer"},
    {"path": "1_Pooling", "type": "sentence_transformers.models.Pooling"},
    {"path": "2_Normalize", "type": "sentence_transformers.models.Normalize"},
]
MEAN_POOLING = {
    "modules.json": MODULES,
    "1_Pooling/config.json": {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True},
}


@contextmanager
def disk_full_after(size):
    """No file can grow past `size` bytes."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def tensors_of(path):
    return {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}


def random_weights() -> dict:
    random = np.random.default_rng(0)
    return {name: random.normal(size=shape).astype(ml_dtypes.bfloat16) for name, shape in SHAPES.items()}


def tokenizer_json(tokens, merges, added, model=None, **stages) -> dict:
    """In the format of tokenizers 0.x, as published checkpoints are. `added` maps text to being special."""
    ids = {text: index for index, text in enumerate(dict.fromkeys([*tokens, *added]))}
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {
        "version": "1.0",
        "added_tokens": [{"id": ids[t], "content": t, "special": s, **flags} for t, s in added.items()],
        "model": {"type": "BPE", "vocab": {t: ids[t] for t in tokens}, "merges": merges, **(model or {})},
        **stages,
    }


def byte_level_json(pre_tokenizer=BYTE_LEVEL, **changes) -> dict:
    merges = ["b c", "a b", "1 2", "Ġ a"]
    tokens = [*BYTE_ALPHABET, *(merge.replace(" ", "") for merge in merges)]
    added = {"<go>": True, "<stop>": True, "<think>": False, "<|tool|>": False}
    return tokenizer_json(tokens, merges, added, pre_tokenizer=pre_tokenizer, decoder=BYTE_LEVEL, **changes)


def write_checkpoint(
    folder: Path, *, config=None, weights=None, tokenizer=None, options=None, files=None, shards=1
):
    """`config` changes the usual one. `files` maps paths to text, or to what is saved as JSON."""
    folder.mkdir(parents=True, exist_ok=True)
    weights = weights or random_weights()
    documents = {
        "config.json": CONFIG | (config or {}),
        "tokenizer.json": tokenizer or byte_level_json(),
        "tokenizer_config.json": options or {"bos_token": "<go>", "eos_token": {"content": "<stop>"}},
    }
    homes = dict.fromkeys(weights, "model.safetensors")
    if shards > 1:
        homes = {
            name: f"model-{i % shards + 1:05}-of-{shards:05}.safetensors" for i, name in enumerate(weights)
        }
        documents["model.safetensors.index.json"] = {"weight_map": homes}
    for file in set(homes.values()):
        save_file({name: weights[name] for name in weights if homes[name] == file}, folder / file)
    for name, document in (documents | (files or {})).items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(document if isinstance(document, str) else json.dumps(document))
    return folder


def converter(folder: Path):
    """A function that writes `folder`/checkpoint, converts it, and returns the GGUF file."""

    def run(weight_type="F32", **checkpoint):
        output = folder / "out" / "modèle 1.gguf"
        convert(write_checkpoint(folder / "checkpoint", **checkpoint), output, Recipe(weight_type))
        return output

    return run
