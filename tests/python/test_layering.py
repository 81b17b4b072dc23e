"""The direction of includes between the C++ layers, followed through every header."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]

TENSOR = {"base", "encoding", "tensor", "ops"}
COMPILE_LANE = ["trace", "graph", "passes", "irpa", "hlo", "backends"]
# The only part of the kernels that code built for the host may see.
KERNEL_INTERFACE = {path.relative_to(ROOT).as_posix() for path in ROOT.glob("src/kernels/abi/*.h")} | {
    "src/ops/nn/activation_kind.h"
}

# What each layer may include besides itself: layers, or single files.
ALLOWED: dict[str, set[str]] = {
    "base": set(),
    "encoding": {"base"},
    "codebooks": set(),
    "kernels": {"codebooks", "src/encoding/turbo_quant_constants.h", "src/ops/nn/activation_kind.h"},
    "tensor": {"base", "encoding"},
    "ops": TENSOR,
    "formats": TENSOR | {"codebooks"},
    "memory": TENSOR,
    "gguf": TENSOR | {"memory"},
    "state": TENSOR,
    "models": TENSOR | {"state"},
    "runtime": TENSOR | {"state", "include/packlane/hlo/entry_point.h"},
    **{stage: TENSOR | set(COMPILE_LANE[:index]) for index, stage in enumerate(COMPILE_LANE)},
}
for layer in ("state", "passes", "backends"):
    ALLOWED[layer] = ALLOWED[layer] | KERNEL_INTERFACE
ALLOWED["pipeline"] = set(ALLOWED) - {"kernels"} | KERNEL_INTERFACE
ALLOWED["bindings"] = ALLOWED["pipeline"] | {"pipeline"}
# The header that includes the whole public API.
ALLOWED["packlane.h"] = ALLOWED["bindings"]

INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def layer_of(file: str) -> str:
    return file.removeprefix("src/").removeprefix("include/packlane/").split("/")[0]


def include_graph(root: Path) -> dict[str, list[str]]:
    """Each source file with the project's files that it includes, all relative to the root."""
    graph = {}
    for path in sorted([*root.glob("src/**/*"), *root.glob("include/**/*")]):
        if path.name.endswith((".h", ".cpp", ".in")):
            candidates = [
                (folder / name).resolve()
                for name in INCLUDE.findall(path.read_text())
                for folder in (path.parent, root / "src", root / "include")
            ]
            graph[path.relative_to(root).as_posix()] = [
                found.relative_to(root).as_posix() for found in candidates if found.is_file()
            ]
    return graph


def include_chains(graph: Mapping[str, list[str]], file: str) -> Iterator[list[str]]:
    """A shortest chain of includes to each file that `file` reaches."""
    chains = [[file]]
    seen = {file}
    for chain in chains:
        for included in graph.get(chain[-1], []):
            if included not in seen:
                seen.add(included)
                chains.append([*chain, included])
                yield chains[-1]


def may_include(file: str, header: str) -> bool:
    if file.startswith("include/") and header.startswith("src/"):
        return False
    layer = layer_of(file)
    return bool({header, layer_of(header)} & {layer, *ALLOWED.get(layer, ())})


def violations(root: Path) -> list[str]:
    graph = include_graph(root.resolve())
    return [
        " -> ".join(chain)
        for file in graph
        for chain in include_chains(graph, file)
        if not may_include(file, chain[-1])
    ]


def write_tree(root: Path, includes: Mapping[str, str]) -> None:
    for file, header in includes.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).write_text(f'#include "{header}"\n')


def test_includes_point_down_the_layers() -> None:
    assert violations(ROOT) == []


def test_every_layer_has_a_rule() -> None:
    assert {"tensor"} < {layer_of(file) for file in include_graph(ROOT)} <= set(ALLOWED)


@pytest.mark.parametrize("stage", COMPILE_LANE)
def test_the_compile_lane_cannot_reach_memory_through_another_header(tmp_path: Path, stage: str) -> None:
    source = f"src/{stage}/stage.cpp"
    write_tree(
        tmp_path,
        {
            source: "tensor/helper.h",
            "src/tensor/helper.h": "packlane/memory/plan.h",
            "include/packlane/memory/plan.h": "vector",
        },
    )
    assert f"{source} -> src/tensor/helper.h -> include/packlane/memory/plan.h" in violations(tmp_path)


def test_a_public_header_cannot_include_a_private_one(tmp_path: Path) -> None:
    write_tree(tmp_path, {"include/packlane/tensor/ops.h": "base/text.h", "src/base/text.h": "string"})
    assert violations(tmp_path) == ["include/packlane/tensor/ops.h -> src/base/text.h"]


def test_a_back_end_sees_only_the_interface_of_the_kernels(tmp_path: Path) -> None:
    write_tree(
        tmp_path,
        {
            "src/backends/calls.cpp": "kernels/abi/common.h",
            "src/backends/vectors.cpp": "../kernels/simd/simd.h",
            "src/kernels/abi/common.h": "cstddef",
            "src/kernels/simd/simd.h": "immintrin.h",
        },
    )
    assert violations(tmp_path) == ["src/backends/vectors.cpp -> src/kernels/simd/simd.h"]
