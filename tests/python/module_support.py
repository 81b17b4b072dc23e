"""Looking into a loaded model."""

import pytest

from packlane import _core

needs_exact_kernels = pytest.mark.skipif(
    not _core.find_target("host").tuned_kernels, reason="only tuned kernels give the same bits in any batch"
)


def forget_everything(model):
    for slot in range(model._slots):
        model._session.memory.keep_prefix(slot, 0)


def watch_calls(monkeypatch, model, after):
    """`after(name, inputs)` runs after each call of an entry point, and may wait or raise."""
    call = model._module.call

    def watched(name, inputs):
        results = call(name, inputs)
        after(name, inputs)
        return results

    monkeypatch.setattr(model._module, "call", watched)
