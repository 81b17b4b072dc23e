"""Checks each architecture on the tiny model that llama.cpp's test-llama-archs writes for it.

Those files hold every key and tensor that llama.cpp could ask for, so each is first cut down to what changes
its logits. Packlane is compared with llama.cpp on that file. Its keys and shapes are then stored in
tests/fixtures, with llama.cpp's logits for weights that the tests can generate again, and with the
noise that its own f16 cache adds to them.
"""

import argparse
import functools
import json
import re
import tempfile
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import Any

import gguf
import numpy as np
from numpy.typing import NDArray

from packlane import _core
from packlane._errors import PacklaneError
from tools import _markdown
from tools._process import output_of, run_tool
from tools.generated_models import add_keys, write_model
from tools.listed_models import ListedModel
from tools.oracle import llama_cpp
from tools.oracle._llama_cpp_build import test_models_program
from tools.oracle.make_fixtures import FIXTURE_FOLDER

LISTS, LOGITS = FIXTURE_FOLDER / "peer_models.json", FIXTURE_FOLDER / "peer_logits.npz"
# They go past the windows of 32.
TOKENS = [(29 * index * index + 7 * index + 3) % 128 for index in range(45)]
STORED_ROWS = [0, 1, 17, 33, 44]

Logits = NDArray[np.float32]

# llama.cpp has defaults for these that Packlane does not share.
_KEPT_KEYS = re.compile(
    r"feed_forward_length|attention\.(head_count.*|layer_norm_rms_epsilon)|vocab_size|rope\.freq_base"
)
_NEAR_ONE = re.compile(r"norm(_\d)?\.weight$|output_scale|\.scale$")


@functools.cache
def stored_models() -> dict[str, ListedModel]:
    return {
        name: ListedModel(
            architecture=name.rpartition("-")[0],
            keys=listed["keys"],
            shapes={tensor: tuple(shape) for tensor, shape in listed["shapes"].items()},
            weight_type="F32",
        )
        for name, listed in json.loads(LISTS.read_text()).items()
    }


def eager_logits(model: Path) -> Logits:
    options = _core.CompileOptions(kernels="portable", profile="mobile")
    logits = _core.eager_logits(_core.GgufFile(model), options, TOKENS)
    return np.asarray(logits, np.float32).reshape(len(TOKENS), -1)


def relative_error(actual: Logits, expected: Logits) -> float:
    return float(np.linalg.norm(actual - expected) / np.linalg.norm(expected))


def _cut_down(source: Path, path: Path) -> tuple[dict[str, Any], Logits]:
    """Leaves the smaller file at `path`. Gives its keys and shapes, and its logits."""
    reader = gguf.GGUFReader(source)
    architecture = reader.fields["general.architecture"].contents()
    keys = {
        key.removeprefix(f"{architecture}."): field.contents()
        for key, field in reader.fields.items()
        if key.startswith(f"{architecture}.") and _is_plain(field.contents())
    }
    # Norms around 0 would mute whole branches.
    tensors = {
        tensor.name: (tensor.data * 2 + 1 if _NEAR_ONE.search(tensor.name) else tensor.data).astype(
            np.float32
        )
        for tensor in reader.tensors
        if not re.search(r"\.(input_|k_|v_)scale$", tensor.name)
    }

    def kept(table: dict[str, Any], gone: list[str]) -> dict[str, Any]:
        return {name: value for name, value in table.items() if _kind_of(name) not in gone}

    def logits_without(gone: list[str]) -> Logits | None:
        with closing(gguf.GGUFWriter(path, architecture)) as writer:
            add_keys(writer, kept(keys, gone))
            writer.add_tokenizer_model("none")
            for name, values in kept(tensors, gone).items():
                writer.add_tensor(name, values)
            writer.write_header_to_file()
            writer.write_kv_data_to_file()
            writer.write_tensors_to_file()
        try:
            return llama_cpp.logits(path, TOKENS, f32_attention=True, threads=1)
        except PacklaneError:
            return None

    if (wanted := logits_without([])) is None:
        raise PacklaneError(f"llama.cpp cannot run {source.name}")
    names = [key for key in keys if not _KEPT_KEYS.fullmatch(key)] + sorted(set(map(_kind_of, tensors)))
    gone = _idle_among(names, lambda some: np.array_equal(np.asarray(logits_without(some)), wanted))
    logits_without(gone)
    shapes = {name: values.shape for name, values in kept(tensors, gone).items()}
    return {"keys": kept(keys, gone), "shapes": shapes}, wanted


def _is_plain(value: Any) -> bool:
    """Keys that the architecture does not use may be empty, or hold a marker for "not set"."""
    if isinstance(value, list):
        return bool(value) and all(map(_is_plain, value))
    return not isinstance(value, int) or 0 <= value < 2**31


def _kind_of(name: str) -> str:
    return re.sub(r"^blk\.\d+\.", "", name)


def _idle_among(names: list[str], are_idle: Callable[[list[str]], bool]) -> list[str]:
    """Finds them by halving."""
    gone: list[str] = []
    pending = [names]
    while pending:
        if are_idle(gone + (some := pending.pop())):
            gone += some
        elif len(some) > 1:
            pending += [some[: len(some) // 2], some[len(some) // 2 :]]
    return gone


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.oracle.peer_models", description=__doc__)
    parser.add_argument("architectures", nargs="*", help="default: all that Packlane has")
    wanted = parser.parse_args().architectures or _core.architectures()
    lists, errors = json.loads(LISTS.read_text()), {}
    with tempfile.TemporaryDirectory() as scratch:
        folder, small = Path(scratch), Path(scratch) / "small"
        output_of([test_models_program(), "-s", 1, "-a", f"^({'|'.join(wanted)})$", "-o", folder])
        for source in sorted(folder.glob("*.gguf")):
            lists[source.stem], expected = _cut_down(source, small)
            errors[source.stem] = relative_error(eager_logits(small), expected)
        lines = (
            f"{json.dumps(name)}: {json.dumps(lists[name], separators=(',', ':'))}" for name in sorted(lists)
        )
        LISTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")
        logits: dict[str, Any] = {}
        for name, model in stored_models().items():
            write_model(model, small)
            exact = llama_cpp.logits(small, TOKENS, f32_attention=True, threads=1)
            logits[name] = exact[STORED_ROWS]
            logits[f"{name} noise"] = relative_error(llama_cpp.logits(small, TOKENS, threads=1), exact)
        np.savez_compressed(LOGITS, **logits)
    print(
        _markdown.table(
            ["Model", "Relative error"], [[name, f"{error:.2g}"] for name, error in errors.items()]
        )
    )


if __name__ == "__main__":
    run_tool(main)
