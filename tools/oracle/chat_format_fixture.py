"""Stores the prompts that llama.cpp's named chat formats give for a few conversations."""

import argparse
import ctypes
import json
from pathlib import Path

from packlane._text.chat_formats import FORMATS
from tools._process import run_tool
from tools.oracle import llama_cpp

FIXTURE = Path(__file__).resolve().parents[2] / "tests" / "fixtures" / "chat_formats.json"

_TURNS = [
    {"role": "system", "content": " S "},
    {"role": "user", "content": " U "},
    {"role": "assistant", "content": " A "},
    {"role": "user", "content": "V"},
]
CONVERSATIONS = [_TURNS, _TURNS[1:2]]


def _prompt(library: ctypes.CDLL, name: str, messages: list[dict[str, str]]) -> str:
    texts = [message[key].encode() for message in messages for key in ("role", "content")]
    prompt = ctypes.create_string_buffer(4096)
    chat = (ctypes.c_char_p * len(texts))(*texts)
    size = library.llama_chat_apply_template(name.encode(), chat, len(messages), True, prompt, len(prompt))
    return prompt.raw[:size].decode()


def main() -> None:
    argparse.ArgumentParser(
        prog="python -m tools.oracle.chat_format_fixture", description=__doc__
    ).parse_args()
    library = ctypes.CDLL(str(llama_cpp.build() / "libllama.so"))
    prompts = {name: [_prompt(library, name, messages) for messages in CONVERSATIONS] for name in FORMATS}
    FIXTURE.write_text(json.dumps(prompts, indent=1) + "\n")


if __name__ == "__main__":
    run_tool(main)
