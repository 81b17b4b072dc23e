"""Runs the libFuzzer targets of tests/fuzz from generated seeds. `make fuzz` builds them first."""

import argparse
import dataclasses
import itertools
import random
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import gguf
import numpy as np

from packlane import _core
from packlane._errors import PacklaneError
from tools._process import run_tool
from tools.generated_models import GeneratedModel, write_model
from tools.oracle.embedding_fixtures import write_bert
from tools.oracle.family_cases import FAMILY_CASES
from tools.oracle.make_fixtures import TYPE_CASES

# The four bytes with which a GGUF input picks its job and options.
_COMPILE, _LOAD = b"\0\0\0\0", b"\0\0\0\1"
_MOST_LAYERS = 8
_ORDERS = ("ROW_MAJOR", "input-block-major", "ROW_TILES_8", "row_tiles_3")
_CACHE_TYPES = ("f16", "Q8_0", "q4_0", "turbo3", "turbo4_qjl")
_TARGETS = ("host", "generic", "host")
_PROFILES = ("desktop", "Edge", "mobile")
_NAMES = ("blk.0.attn_q.weight", 'a"b\\c\n// }', "modèle 模型 🙂", "x" * 64)


def _header(path: Path) -> bytes:
    """The file up to the end of its tensor table, and perhaps a few bytes more."""
    longest_entry = struct.calcsize("<I4QIQ")
    data = path.read_bytes()
    last_name = list(_core.GgufFile(path).tensors())[-1].encode()
    return data[: data.rindex(last_name) + len(last_name) + longest_entry]


def _with_one_layer(case: GeneratedModel) -> GeneratedModel:
    types = {pattern.replace("blk.1.", "blk.0."): name for pattern, name in case.types.items()}
    return dataclasses.replace(case, layers=1, types=types, tokenizer=False)


def _split_with_unusual_keys(folder: Path) -> list[Path]:
    writer = gguf.GGUFWriter(folder / "split.gguf", "llama", split_max_tensors=1)
    writer.add_custom_alignment(64)
    writer.add_array("nested", [[1, 2], ["word"], [[0.5], [True]]])
    writer.add_key_value("hashes", [1, 2**64 - 1], gguf.GGUFValueType.ARRAY, gguf.GGUFValueType.UINT64)
    for name in ("first", "second", "third"):
        writer.add_tensor(name, np.zeros((2, 256), np.float32))
    with closing(writer):
        writer.write_header_to_file()
        writer.write_kv_data_to_file()
        writer.write_tensors_to_file()
    return sorted(folder.glob("split-*"))


def _headers() -> Iterator[bytes]:
    """The header of each test model, and those of a split file."""
    shallow = [case for case in FAMILY_CASES.values() if case.layers <= _MOST_LAYERS]
    with tempfile.TemporaryDirectory() as scratch:
        model = Path(scratch) / "model.gguf"
        for case in [*map(_with_one_layer, TYPE_CASES.values()), *shallow]:
            write_model(case, model)
            yield _header(model)
        yield _header(write_bert(model, packed=True))
        parts = _split_with_unusual_keys(Path(scratch))
        yield b"".join(part.read_bytes().rstrip(b"\0") for part in parts)


def gguf_seeds() -> Iterator[bytes]:
    generator = random.Random(0)
    for header in _headers():
        for choices in (_COMPILE, _LOAD, generator.randbytes(4), generator.randbytes(4)):
            yield choices + header


def names_seeds() -> Iterator[bytes]:
    encodings = [entry["name"] for entry in _core.formats()]
    others = map(itertools.cycle, (_ORDERS, _CACHE_TYPES, _TARGETS, _PROFILES, _NAMES))
    for lines in zip(encodings, *others, strict=False):
        yield "\n".join(lines).encode()


SEEDS = {"gguf": gguf_seeds, "names": names_seeds}


def fuzz(build: Path, target: str, seconds: int) -> None:
    """The corpus stays in the build folder, so a later run goes on from it."""
    corpus = build / "corpus" / target
    corpus.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(SEEDS[target]()):
        (corpus / f"seed-{index}").write_bytes(seed)
    program = build / "tests" / "fuzz" / f"fuzz_{target}"
    limits = [f"-max_total_time={seconds}", "-timeout=60", "-malloc_limit_mb=100"]
    options = ["-entropic_scale_per_exec_time=1", "-print_final_stats=1", "-print_funcs=0"]
    command: list[str | Path] = [program, corpus, *limits, *options, f"-artifact_prefix={build}/{target}-"]
    if subprocess.run(command, check=False).returncode != 0:
        raise PacklaneError(f"{program} failed; give it the input named above to see that again")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.fuzz", description=__doc__)
    parser.add_argument("build", type=Path, metavar="BUILD_FOLDER")
    parser.add_argument("--target", choices=SEEDS, help="default: each in turn")
    parser.add_argument("--seconds", type=int, default=600, help="for each target")
    options = parser.parse_args()
    for target in [options.target] if options.target else SEEDS:
        fuzz(options.build, target, options.seconds)


if __name__ == "__main__":
    run_tool(main)
