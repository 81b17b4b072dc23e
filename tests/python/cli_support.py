import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest


def run_packlane(*arguments, stdin=""):
    command = [sys.executable, "-m", "packlane", *map(str, arguments)]
    return subprocess.run(command, input=stdin, capture_output=True, text=True, errors="replace", check=False)


def output_of(*arguments, stdin=""):
    result = run_packlane(*arguments, stdin=stdin)
    assert result.returncode == 0, result.stderr
    return result.stdout


def error_of(*arguments):
    """The one line with which a command fails."""
    result = run_packlane(*arguments)
    errors = [line for line in result.stderr.splitlines() if line.startswith("error: ")]
    assert result.returncode == 1 and len(errors) == 1 and "Traceback" not in result.stderr, result.stderr
    return errors[0]


def iree_tool(name, *arguments, cwd=None):
    command = [Path(sys.executable).with_name(name), *arguments]
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, result.stderr
    return result.stdout


def rms(values):
    return float(np.sqrt(np.mean(np.square(values, dtype=np.float64))))


def assert_near_llama_cpp(logits, fixture):
    """No farther from llama.cpp's f32 logits than its own usual ones are, give or take chance."""
    own_error = rms(fixture.logits - fixture.f32_logits)
    assert rms(logits - fixture.f32_logits) <= 1.5 * own_error


def slow(*cases):
    """Parameters that only `make test-all` runs."""
    return [
        pytest.param(*(case if isinstance(case, tuple) else [case]), marks=pytest.mark.slow) for case in cases
    ]
