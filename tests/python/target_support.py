import json

import numpy as np
from cli_support import rms

from packlane import _core
from tools.generated_models import GeneratedModel

ONE_LAYER = GeneratedModel(
    width=64, layers=1, heads=2, kv_heads=1, head_size=32, feed_forward_width=64, vocabulary=67, context=16
)
TOKENS = [66, 0, 17, 8, 41]
# Relative to the logits. Tuned kernels round activations to 8 bits.
TOLERANCES = {"portable": 0.002, "tuned": 0.05}


def manifest_of(bundle):
    return json.loads((bundle / "manifest.json").read_text())


def code_in(bundle):
    return b"".join(path.read_bytes() for path in [bundle / "model.vmfb", *bundle.glob("model.o")])


def assert_matches_eager(loaded, file, kernels="portable", tokens=TOKENS):
    """In a batch and token by token, which are all three entry points."""
    eager = _core.eager_logits(_core.GgufFile(file), _core.CompileOptions(), tokens)
    expected = np.reshape(eager, (len(tokens), -1))
    for stepwise in (False, True):
        assert rms(loaded.logits(tokens, stepwise=stepwise) - expected) < TOLERANCES[kernels] * rms(expected)
