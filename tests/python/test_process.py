"""Packlane as a process: signals, closed streams, permissions, and the limits of its machine."""

import os
import shutil
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest
from cli_support import output_of
from server_support import wait_until

import packlane
from packlane import PacklaneError
from packlane._runtime import iree_devices
from packlane._system import machine

PACKLANE = [sys.executable, "-m", "packlane"]


@pytest.mark.parametrize("module", ["typer", "tokenizers", "numpy"])
def test_ctrl_c_during_an_import_ends_it_quietly(module, chat_bundle):
    program = f"""if True:
        import runpy, signal, sys
        def interrupt(event, details):
            if event == "import" and details[0] == {module!r}:
                signal.raise_signal(signal.SIGINT)
        sys.addaudithook(interrupt)
        runpy.run_module("packlane", run_name="__main__")
    """
    command = [sys.executable, "-c", program, "run", "-m", chat_bundle, "-p", "hi"]
    result = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr.strip()) == (130, "")


@pytest.mark.parametrize("closed", ["<&-", ">&-", "2>&-"])
def test_a_closed_stream_is_an_empty_one(closed, chat_bundle):
    command = ["sh", "-c", f'"$@" {closed}', "sh", *PACKLANE, "run", "-m", chat_bundle, "-n", "2"]
    result = subprocess.run(command, input=b"hi", capture_output=True, check=False)
    assert result.returncode == 0 and b"Traceback" not in result.stderr


def test_the_compiler_ends_with_a_process_that_is_killed(chat, tmp_path):
    with subprocess.Popen(
        [*PACKLANE, "compile", "-m", chat.model, "-o", tmp_path / "b", "--target", "generic"]
    ) as process:
        parent = psutil.Process(process.pid)
        wait_until(lambda: any(child.name() == "iree-compile" for child in parent.children()))
        (compiler,) = parent.children()
        # Stopped, it cannot end by finishing its work.
        compiler.suspend()
        process.kill()
    deadline = time.monotonic() + 20
    while compiler.is_running() and compiler.status() != psutil.STATUS_ZOMBIE:
        if time.monotonic() > deadline:
            compiler.send_signal(signal.SIGKILL)
            pytest.fail("iree-compile is still there")
        time.sleep(0.01)


@pytest.mark.slow
def test_a_read_only_bundle_and_cache_run(chat, chat_bundle, tmp_path, monkeypatch):
    # Without these capabilities, root is held to permissions like anyone.
    as_user = ["setpriv", "--bounding-set=-dac_override,-dac_read_search"] * (os.geteuid() == 0)
    if as_user and not shutil.which("setpriv"):
        pytest.skip("root needs setpriv to be held to permissions")
    monkeypatch.setenv("PACKLANE_CACHE", str(tmp_path / "cache"))
    bundle = shutil.copytree(chat_bundle, tmp_path / "bundle")
    flags = ["-p", "hi", "-n", "4", "--temp", "0"]
    expected = output_of("run", "-m", chat.model, *flags)
    subprocess.run(["chmod", "-R", "a-w", tmp_path], check=True)
    try:
        for model, is_compiled in (
            ([bundle], False),
            ([chat.model], False),
            ([chat.model, "-c", "64"], True),
        ):
            command = [*as_user, *PACKLANE, "run", "-m", *model, *flags]
            result = subprocess.run(
                command, input="", capture_output=True, text=True, errors="replace", check=False
            )
            assert (result.stdout, "is read-only" in result.stderr) == (expected, is_compiled), result.stderr
    finally:
        subprocess.run(["chmod", "-R", "u+w", tmp_path], check=True)


def test_workers_stay_within_the_affinity_mask(chat_bundle):
    program = """if True:
        import os, sys
        os.sched_setaffinity(0, allowed := {max(os.sched_getaffinity(0))})
        import packlane
        model = packlane.load(sys.argv[1], threads=2)
        model.generate("hi", max_tokens=4).text()
        assert all(os.sched_getaffinity(int(task)) == allowed for task in os.listdir("/proc/self/task"))
    """
    subprocess.run([sys.executable, "-c", program, chat_bundle], check=True)


@pytest.mark.parametrize("policy", ["SCHED_OTHER", "SCHED_IDLE"])
def test_a_call_leaves_the_scheduling_policy_of_its_thread_as_it_was(chat_bundle, policy):
    model = packlane.load(chat_bundle)

    def policies():
        os.sched_setscheduler(0, getattr(os, policy), os.sched_param(0))
        with machine.waking_without_preemption():
            during = os.sched_getscheduler(0)
        model.generate("hi", max_tokens=4).text()
        return during, os.sched_getscheduler(0)

    with ThreadPoolExecutor(1) as pool:
        during, after = pool.submit(policies).result()
    assert during == (os.SCHED_BATCH if policy == "SCHED_OTHER" else os.SCHED_IDLE)
    assert after == getattr(os, policy)


@pytest.mark.parametrize(
    ("membership", "files"),
    [
        (
            "0::/pod/box",
            {"pod/cpu.max": "350000 100000", "pod/box/cpu.max": "max 100000", "memory.max": "9000"},
        ),
        (
            "4:memory:/box\n2:cpu,cpuacct:/box",
            {
                "cpu,cpuacct/cpu.cfs_quota_us": "300000",
                "cpu,cpuacct/cpu.cfs_period_us": "100000",
                "memory/box/memory.limit_in_bytes": "9000",
            },
        ),
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_a_containers_limits_set_the_threads_and_the_memory(
    membership, files, chat_bundle, tmp_path, monkeypatch
):
    for name, text in (files | {"membership": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(machine, "_CGROUPS", tmp_path)
    monkeypatch.setattr(machine, "_MEMBERSHIPS", tmp_path / "membership")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)))
    assert iree_devices.thread_flag(None).endswith("=3")
    with pytest.raises(PacklaneError, match="needs a KV cache"):
        packlane.load(chat_bundle)
