"""Watching the calls of a loaded module."""


def watch_calls(monkeypatch, model, after):
    """`after(name, inputs)` runs after each call of an entry point, and may wait or raise."""
    call = model._module.call

    def watched(name, inputs):
        results = call(name, inputs)
        after(name, inputs)
        return results

    monkeypatch.setattr(model._module, "call", watched)
