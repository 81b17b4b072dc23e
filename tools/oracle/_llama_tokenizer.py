"""llama.cpp's tokenizer, called in its library. The declarations follow llama.h of the pinned version."""

import ctypes
from ctypes import c_bool, c_char_p, c_int32, c_void_p
from functools import cache
from pathlib import Path

from packlane._errors import PacklaneError
from tools.oracle import llama_cpp

_LONGEST_PIECE = 4096
_SILENCE = ctypes.CFUNCTYPE(None, c_int32, c_char_p, c_void_p)(lambda level, text, state: None)


class _ModelParameters(ctypes.Structure):
    _fields_ = (
        ("devices_and_overrides", c_void_p * 2),
        ("layers_and_modes", c_int32 * 5),
        ("split_progress_and_overrides", c_void_p * 4),
        ("vocab_only", c_bool),
        ("other_flags", c_bool * 5),
    )


@cache
def _library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(llama_cpp.build() / "libllama.so"))
    library.llama_model_default_params.restype = _ModelParameters
    library.llama_model_load_from_file.restype = c_void_p
    library.llama_model_get_vocab.restype = c_void_p
    library.llama_vocab_is_eog.restype = c_bool
    library.llama_log_set(_SILENCE, None)
    return library


class LlamaTokenizer:
    def __init__(self, path: Path) -> None:
        parameters = _library().llama_model_default_params()
        parameters.vocab_only = True
        self._model = c_void_p(_library().llama_model_load_from_file(bytes(path), parameters))
        if not self._model:
            raise PacklaneError(f"{path}: llama.cpp cannot load this vocabulary")
        self._vocabulary = c_void_p(_library().llama_model_get_vocab(self._model))
        self.size: int = _library().llama_vocab_n_tokens(self._vocabulary)

    def close(self) -> None:
        _library().llama_model_free(self._model)

    def encode(self, text: str, *, add_special: bool, parse_special: bool) -> list[int]:
        data = text.encode()
        # SentencePiece may spell a space with the three bytes of its mark.
        ids = (c_int32 * (3 * len(data) + 8))()
        count = _library().llama_tokenize(
            self._vocabulary, data, len(data), ids, len(ids), add_special, parse_special
        )
        return list(ids[:count])

    def printed(self, token: int) -> bytes:
        buffer = ctypes.create_string_buffer(_LONGEST_PIECE)
        length = _library().llama_token_to_piece(self._vocabulary, token, buffer, len(buffer), 0, False)
        return buffer.raw[:length]

    def stop_tokens(self) -> tuple[int, ...]:
        return tuple(i for i in range(self.size) if _library().llama_vocab_is_eog(self._vocabulary, i))
