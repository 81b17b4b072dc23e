"""The `packlane` command. docs/cli.md is its manual.

This file imports little, so that it can prepare for Ctrl-C before the slow imports begin.
"""

import gc
import os
import signal
import sys


def main() -> None:
    signals: list[int] = []

    def unwind(number: int, _: object) -> None:
        """As an exception, a signal removes half-written output on its way out."""
        signals.append(number)
        raise KeyboardInterrupt if number == signal.SIGINT else SystemExit(128 + number)

    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, unwind)
    try:
        _open_standard_streams()
        # NumPy's BLAS would start a spinning thread on each core, and nothing here uses it.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        # Modules live as long as the process, so the collector need not search them for garbage.
        gc.disable()
        from .commands import app_for, run_command

        app = app_for(sys.argv[1:])
        gc.freeze()
        gc.enable()
        run_command(app)
    except BaseException as error:
        # An import that a signal interrupts can end in any kind of exception.
        if not signals or isinstance(error, SystemExit):
            raise
        sys.exit(128 + signals[-1])
    finally:
        signal.signal(signal.SIGINT, signal.SIG_DFL)


def _open_standard_streams() -> None:
    """A stream that the caller has closed becomes /dev/null. Otherwise the next file would get its number."""
    for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, mode))  # noqa: PTH123, SIM115
