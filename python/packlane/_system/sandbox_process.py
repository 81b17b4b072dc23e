"""The child of a `Sandbox`. It answers requests until its input ends. Both are lines of JSON."""

import json
import resource
import runpy
import signal
import sys
from contextlib import suppress

# A quarter of a thread's usual stack, so that what fits here also fits in the parent.
_STACK_BYTES = 2 << 20


def main() -> None:
    program, megabytes = sys.argv[1], int(sys.argv[2])
    limits = {
        resource.RLIMIT_AS: megabytes * 10**6,
        resource.RLIMIT_STACK: _STACK_BYTES,
        resource.RLIMIT_CORE: 0,
    }
    for kind, limit in limits.items():
        # This fails where a lower limit holds already.
        with suppress(ValueError):
            resource.setrlimit(kind, (limit, limit))
    # The signal's default action ends the process, even within one long operation of Python's.
    signal.signal(signal.SIGPROF, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGPROF])
    answer = runpy.run_path(program)["answer"]
    for line in sys.stdin.buffer:
        try:
            cpu_seconds, request = json.loads(line)
            signal.setitimer(signal.ITIMER_PROF, cpu_seconds)
            reply = json.dumps({"answer": answer(request)})
        except MemoryError:
            reply = "{}"
        print(reply, flush=True)


if __name__ == "__main__":
    main()
