"""GGUF files made for one test: changed copies, and models that say what they are told to."""

from contextlib import closing

import gguf
import numpy as np
from tokenizer_support import ids_of

from tools.tiny_vocabulary import CHAT_TEMPLATE


def write_gguf(path, metadata, tensors):
    """A tensor is an array, or its bytes with their type. What is None is left out."""
    with closing(gguf.GGUFWriter(path, metadata["general.architecture"])) as writer:
        for key, value in metadata.items():
            if value is not None and key != "general.architecture":
                is_count = type(value) is int and value >= 0
                writer.add_key_value(
                    key, value, gguf.GGUFValueType.UINT32 if is_count else gguf.GGUFValueType.get_type(value)
                )
        for name, tensor in tensors.items():
            if tensor is None:
                continue
            values, kind = tensor if isinstance(tensor, tuple) else (tensor, None)
            writer.add_tensor(name, values, raw_dtype=kind)
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return path


def changed_copy(source, path, keys=None, tensors=None):
    reader = gguf.GGUFReader(source)
    metadata = {key: field.contents() for key, field in reader.fields.items() if not key.startswith("GGUF.")}
    stored = {tensor.name: (np.array(tensor.data), tensor.tensor_type) for tensor in reader.tensors}
    return write_gguf(path, metadata | (keys or {}), stored | (tensors or {}))


def write_scripted_model(path, vocabulary, script, otherwise, keys=None):
    """After each token of `script` it says the one that it maps to, and after any other `otherwise`."""
    count, width = len(vocabulary["tokenizer.ggml.tokens"]), 32
    embedding, head = np.zeros((count, width), np.float32), np.zeros((count, width), np.float32)
    embedding[:, 0] = 1
    head[ids_of(vocabulary, otherwise), 0] = 5
    for axis, (token, following) in enumerate(script.items(), 1):
        embedding[ids_of(vocabulary, token)] = np.eye(width)[axis]
        head[ids_of(vocabulary, following), axis] = 5
    matrices = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")
    tensors = {
        "token_embd.weight": embedding,
        "output.weight": head,
        **{
            f"{name}.weight": np.ones(width, np.float32)
            for name in ("output_norm", "blk.0.attn_norm", "blk.0.ffn_norm")
        },
        **{f"blk.0.{name}.weight": np.zeros((width, width), np.float32) for name in matrices},
    }
    sizes = {"block_count": 1, "context_length": 256, "embedding_length": width, "feed_forward_length": width}
    attention = {"attention.head_count": 1, "attention.layer_norm_rms_epsilon": 1e-6}
    metadata = {f"llama.{key}": value for key, value in (sizes | attention).items()}
    general = {"general.architecture": "llama", "tokenizer.chat_template": CHAT_TEMPLATE}
    return write_gguf(path, general | metadata | vocabulary | (keys or {}), tensors)
