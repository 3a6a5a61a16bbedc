"""Forks, closes and Ctrl-C, each at moments that nobody chose."""

import json
import sys

import pytest
from programs import compile_c, python, tracked, write

WALKER = """
    #include <pthread.h>
    #include <stdlib.h>
    static _Atomic int stage;
    int stall() { for (stage = 1; stage == 1;) usleep(100); return 1; }
    void *walk() { dl_iterate_phdr(stall, 0); }
    int main() {
        pthread_t walker;
        int status;
        aclrtSetDevice(0);
        for (pthread_create(&walker, 0, walk, 0); !stage;) usleep(100);
        if (!fork()) alarm(120), exit(0);
        stage = 2;
        wait(&status);
        return status != 0;
    }
"""
FORKS = """
    import faulthandler, os, signal, sys, threading, warnings
    import acl_guard as ag

    warnings.simplefilter("ignore", DeprecationWarning)  # Python's own, about forks with threads.
    sys.setswitchinterval(0.0001)
    is_over = False

    def work():
        with device.current():
            while not is_over:
                with ag.no_leaks(), ag.Stream() as a, ag.Stream() as b, ag.DeviceBuffer(64) as c:
                    c.fill(1, a)
                    b.wait_stream(a)

    with ag.Device(0) as device, ag.DeviceBuffer(64) as kept:
        threads = [threading.Thread(target=work) for _ in range(3)]
        warm = ag.snapshot(), ag.no_leaks, ag.Stream
        for thread in threads:
            thread.start()
        for number in range(40):
            if not (child := os.fork()):
                faulthandler.register(signal.SIGALRM, chain=True)  # Shows where it hangs.
                signal.alarm(120)
                assert kept.closed and len(ag.snapshot()) == 0
                with ag.no_leaks():
                    kept.close()
                sys.exit() if number % 2 else os._exit(0)  # The first unwinds the parent's blocks.
            assert os.waitpid(child, 0)[1] == 0
        is_over = True
        for thread in threads:
            thread.join()
        kept.fill(7)
        assert set(kept.to_numpy()) == {7}
"""
CLOSES = """
    import random, sys, threading
    from concurrent.futures import ThreadPoolExecutor
    import numpy as np
    import acl_guard as ag

    sys.setswitchinterval(0.00001)

    def use(seed, buffer, host, one, other, event):
        steps = [
            lambda: buffer.fill(1, one),
            lambda: buffer[:32].copy_from(np.zeros(32, np.uint8), other),
            lambda: buffer.copy_to(host, one),
            lambda: buffer.to_numpy(),
            lambda: host.array().sum(),
            lambda: other.wait_stream(one),
            lambda: event.record(one),
            lambda: one.synchronize(),
            lambda: other.query(),
        ]
        dice = random.Random(seed)
        for _ in range(30):
            try:
                dice.choice(steps)()
            except ag.ClosedError:
                pass

    def close(seed, *guards):
        for guard in random.Random(seed).sample(guards, len(guards)):
            guard.close()

    with ag.no_leaks(), ag.Device(0), ThreadPoolExecutor(5) as pool:
        for turn in range(250):
            guards = ag.DeviceBuffer(64), ag.HostBuffer(64), ag.Stream(), ag.Stream(), ag.Event()
            jobs = enumerate([use, use, close, use, close], 5 * turn)
            for future in [pool.submit(job, seed, *guards) for seed, job in jobs]:
                future.result()
    assert not ag.sim.violations(), ag.sim.violations()
"""
INTERRUPTS = """
    import contextlib, gc, json, random, signal, sys, warnings
    import numpy as np
    import acl_guard as ag

    warnings.simplefilter("ignore", ResourceWarning)
    data = np.arange(256, dtype=np.uint8)

    def work():
        with ag.Stream() as one, ag.Stream() as other, ag.Event() as event:
            with ag.HostBuffer(256) as host, ag.DeviceBuffer(256) as buffer:
                buffer.copy_from(data, one)
                other.wait_stream(one)
                buffer.copy_to(host, other)
                event.record(other)
                event.synchronize()
                assert (host.array() == data).all()

    def whole():
        with ag.no_leaks(), ag.Device(0):
            work()

    def interrupt(*_):
        if is_armed:
            raise KeyboardInterrupt

    signal.signal(signal.SIGALRM, interrupt)
    sys.unraisablehook = lambda what: None  # Python drops one that lands in a finalizer.
    dice, interrupted, task = random.Random(9), 0, {task}
    with ag.Device(0) if task is work else contextlib.nullcontext():
        task()
        for _ in range(600):
            try:
                is_armed = True
                signal.setitimer(signal.ITIMER_REAL, dice.uniform(0.00001, 0.002))
                for _ in range(20):
                    task()
                is_armed = False
            except KeyboardInterrupt:
                is_armed = False
                interrupted += 1
        task()
        gc.collect()
        with ag.no_leaks():  # Waits for the guards that were dropped.
            pass
        counts = {}
        for group in ag.snapshot().by_site():
            counts[group.site.kind] = counts.get(group.site.kind, 0) + group.count
        real = {kind: count for kind, count in ag.sim.usage().live.items() if count}
    try:
        with ag.no_leaks(), ag.Device(0):
            planted = ag.DeviceBuffer(4321)
    except ag.LeakError as error:
        assert 4321 in [leak.bytes for leak in error.leaks]
    else:
        sys.exit("Gates have gone blind.")
    print(json.dumps([interrupted, counts, real, [str(v) for v in ag.sim.violations()]]))
"""


def test_c_threads_inside_the_core_never_hang_a_forked_child(build, tmp_path):
    done = tracked(tmp_path, build("../c/forks.c"), 3, 400)
    assert (done.returncode, done.report["verdict"]) == (0, "clean"), done.stderr


def test_a_child_exits_though_other_code_was_walking_the_libraries(tmp_path):
    done = tracked(tmp_path, compile_c(write(tmp_path, WALKER, "walker.c"), "-pthread"))
    assert done.report["verdict"] == "clean", done.stderr
    assert done.returncode == 0


def test_children_forked_under_load_release_nothing_of_their_parent(tmp_path):
    done = tracked(tmp_path, sys.executable, write(tmp_path, FORKS))
    assert (done.returncode, done.report["verdict"]) == (0, "clean"), done.stderr


def test_threads_close_guards_that_others_are_using(tmp_path):
    done = python(tmp_path, CLOSES)
    assert (done.returncode, done.stderr) == (0, ""), done.stderr


@pytest.mark.parametrize("task", ["work", "whole"])
def test_ctrl_c_at_random_moments_leaves_the_counts_right(tmp_path, task):
    done = python(tmp_path, INTERRUPTS.replace("{task}", task))
    assert done.returncode == 0, done.stderr
    interrupted, counts, real, violations = json.loads(done.stdout)
    assert interrupted > 300
    assert violations == []
    assert counts == real
