"""Runs clang-tidy over all C++: `python -m tools.lint_cpp BUILD_FOLDER [WORD]`.

Nearly all of its time goes to the standard headers, so it is given few, large units: the build's
unity files, and units made here of the tests and of the kernels. WORD picks units by their path.
"""

import json
import os
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
OUR_FILES = "/(include/packlane|src/[a-z_]+|tests/support|tests/cpp|tests/fuzz|tools/bench/kernels|examples)/"
KERNEL_FLAGS = ["-std=c++20", "-march=x86-64-v3", "-ffreestanding", f"-I{ROOT / 'src'}"]
AVX512_FLAGS = [*KERNEL_FLAGS, "-march=x86-64-v4", "-mavx512vnni", "-mavx512vbmi"]
TESTS_IN_A_UNIT = 12


@dataclass(frozen=True)
class Unit:
    source: Path
    flags: list[str]
    options: tuple[str, ...] = ()
    """For clang-tidy itself."""


def parsing_flags(command: str) -> list[str]:
    """The part of a compile command that decides what the code means."""
    words = shlex.split(command.replace(" -isystem ", " -isystem"))
    return [word for word in words if word.startswith(("-I", "-isystem", "-D", "-std="))]


def joined(path: Path, sources: list[Path], flags: list[str]) -> Unit:
    path.parent.mkdir(exist_ok=True)
    path.write_text("".join(f'#include "{source}"\n' for source in sources))
    return Unit(path, flags)


def joined_tests(path: Path, tests: list[Unit]) -> Unit:
    """As in the build, each test gets a namespace of its own, after the headers that they share."""
    unit = joined(path, sorted(ROOT.glob("tests/support/*.h")), tests[0].flags)
    with path.open("a") as text:
        for test in tests:
            text.write(
                f'#define testing testing::{test.source.stem}\n#include "{test.source}"\n#undef testing\n'
            )
    # The macro makes this check see namespaces that the files do not have.
    return Unit(path, unit.flags, ("--checks=-modernize-concat-nested-namespaces",))


def units_of(build: Path) -> list[Unit]:
    commands = json.loads((build / "compile_commands.json").read_text())
    compiled = [Unit(Path(entry["file"]), parsing_flags(entry["command"])) for entry in commands]
    units = [unit for unit in compiled if unit.source.parent.name == "Unity"]
    tests = [unit for unit in compiled if unit.source.match("*_test.cpp")]
    units += [
        unit for unit in compiled if unit.source.parent.name in ("support", "kernels") and unit not in tests
    ]
    for first in range(0, len(tests), TESTS_IN_A_UNIT):
        units.append(
            joined_tests(build / "lint" / f"tests_{first}.cpp", tests[first : first + TESTS_IN_A_UNIT])
        )

    kernels = [
        build / "generated" / f"{header.stem}.cpp" for header in sorted(ROOT.glob("src/kernels/formats/*.h"))
    ]
    if all(source.exists() for source in kernels):
        kernels += sorted(ROOT.glob("src/kernels/**/*.cpp"))
        units.append(joined(build / "lint" / "kernels.cpp", kernels, KERNEL_FLAGS))
        # Between them these two reach the code that only AVX-512 has.
        wide = [source for source in kernels if source.stem in ("iq4_xs", "iq2_xs")]
        units.append(joined(build / "lint" / "wide_kernels.cpp", wide, AVX512_FLAGS))

    public_flags = ["-std=c++20", f"-I{ROOT / 'include'}"]
    fuzzer_flags = [*public_flags, f"-I{ROOT / 'src'}"]
    units += [Unit(source, fuzzer_flags) for source in sorted(ROOT.glob("tests/fuzz/*.cpp"))]
    return units + [Unit(source, public_flags) for source in sorted(ROOT.glob("examples/**/*.cpp"))]


def is_clean(unit: Unit) -> bool:
    options = ["--quiet", f"--config-file={ROOT / '.clang-tidy'}", f"--header-filter={OUR_FILES}"]
    result = subprocess.run(
        ["clang-tidy", *options, *unit.options, unit.source, "--", *unit.flags],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    findings = re.sub(r"^\d+ warnings? generated\.\n", "", result.stdout, flags=re.MULTILINE)
    print(f"clang-tidy {unit.source.name}\n{findings}", end="", flush=True)
    return result.returncode == 0


def main(build: str, word: str = "") -> int:
    units = [unit for unit in units_of(Path(build).resolve()) if word in str(unit.source)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        verdicts = list(pool.map(is_clean, units))
    return 0 if units and all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
