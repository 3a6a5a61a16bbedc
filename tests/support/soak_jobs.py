"""Real processes on the simulator, for the tests of long runs."""

import contextlib
import os
import signal
import subprocess
import sys
import urllib.request

GUARD = [sys.executable, "-m", "acl_guard"]

HOLDER = """
import os, sys
import acl
acl.init()
acl.rt.set_device(0)
memory = acl.rt.malloc(3 * 2**20, 0)
streams = [acl.rt.create_stream() for _ in range(int(sys.argv[1]))]
print(os.getpid(), flush=True)
sys.stdin.read()
"""


def guard(*words):
    return subprocess.run([*GUARD, *map(str, words)], capture_output=True, text=True, check=False)


@contextlib.contextmanager
def started(command, **env):
    """Run a command in a process group of its own, which is killed afterwards."""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    words = list(map(str, command))
    with subprocess.Popen(
        words, env=os.environ | env, text=True, start_new_session=True, **pipes
    ) as job:
        try:
            yield job
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(job.pid, signal.SIGKILL)


@contextlib.contextmanager
def holder(streams=2, **env):
    """The pid of a process that has 3 MiB and some streams open."""
    with started(
        [*GUARD, "run", "--sim", "--", sys.executable, "-c", HOLDER, streams], **env
    ) as job:
        yield int(job.stdout.readline())


@contextlib.contextmanager
def open_job(*options):
    """Keep an `acl-guard run` going. Gives the variables with which a process joins its job."""
    script = 'echo "$ACL_GUARD_JOB"; read -r _ || true'
    with started([*GUARD, "run", *options, "--", "sh", "-c", script]) as run:
        yield {"ACL_GUARD_JOB": run.stdout.readline().strip()}
        run.communicate()


def fetch(url):
    """Get a page from a server of ours on loopback, past any proxy."""
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()
