"""Real programs, whose samples are a simulated minute apart: work is the clock."""

import dataclasses
import itertools
import random
import time
from pathlib import Path

import pytest
import raw_calls as raw
from commands import json_of
from programs import SUPPORT, python

import acl_guard as ag
from acl_guard.ledger import recording

KIB = 1024


class Service:
    def __init__(self, folder, seconds=60):
        self.recorder, self.held = recording.Recorder(folder), []
        self.times = itertools.count(time.time() - 1000 * seconds, seconds)
        self.random = random.Random(0)

    def sample(self, last=False):
        taken = dataclasses.replace(ag.snapshot(), time=next(self.times))
        self.recorder.sample([taken], last=last)

    def keep(self, nbytes=KIB):
        self.held.append(buffer := ag.DeviceBuffer(nbytes))
        return buffer

    def serve(self, samples, each=lambda: None, requests=5):
        for _ in range(samples):
            for _ in range(requests):
                ag.DeviceBuffer(KIB).close()
                each()
            self.sample()

    def load(self, samples):
        for _ in range(samples):
            for _ in range(20):
                with ag.HostBuffer(KIB) as staging:
                    self.keep().copy_from(staging)
            self.sample()

    def idle(self, samples):
        self.serve(samples, requests=0)

    def release(self):
        while self.held:
            self.held.pop().close()

    def report(self):
        self.sample(last=True)
        return json_of("report", self.recorder.folder)


@pytest.fixture
def service(device, tmp_path):
    yield (made := Service(tmp_path))
    made.release()


@pytest.mark.parametrize("afterwards", ["nothing", "a health check", "polling"])
def test_a_leak_is_growth_however_long_the_process_then_idles(service, afterwards):
    service.serve(30, service.keep, requests=40)
    with ag.Stream() as stream:
        for _ in range(150):
            if afterwards == "polling":
                for _ in range(200):
                    raw.ok("aclrtStreamQuery", stream.handle, raw.ctypes.byref(raw.ctypes.c_int()))
            service.serve(
                1, requests=afterwards == "a health check" and service.random.random() < 0.3
            )
    (found,) = service.report()["growth"]
    assert found["stack"][0]["function"] == "keep"
    assert found["rate_per_hour"] <= 40 * 60 * KIB * 1.05


def test_a_model_that_loaded_is_cleared_by_a_little_work(service):
    service.load(25)
    service.serve(5)
    service.idle(20)
    assert service.report()["verdict"] == "clean"


def test_a_cache_that_filled_is_cleared_by_the_work_after_it(service):
    service.serve(30, service.keep)
    service.serve(30)
    assert service.report()["verdict"] == "clean"


@pytest.mark.parametrize("worked_before", [0, 30])
def test_a_rise_with_no_recurring_work_is_incomplete(service, worked_before):
    service.serve(worked_before)
    service.load(20)
    service.idle(20)
    report = service.report()
    assert report["verdict"] == "incomplete"
    assert "test_work.py" in report["gaps"][0]
    assert "no recurring work" in report["gaps"][0]


def test_a_little_work_after_the_teardown_does_not_hide_growth(service):
    service.serve(40, service.keep)
    service.release()
    service.serve(3)
    assert service.report()["verdict"] == "growth"


def test_a_night_of_health_checks_does_not_clear_the_leak_of_the_day(service):
    service.serve(30, requests=2)
    service.serve(40, lambda: service.random.random() < 0.3 and service.keep(), requests=12)
    service.serve(40, requests=2)
    assert service.report()["verdict"] == "growth"


@pytest.mark.parametrize(("kept", "verdict"), [(0, "clean"), (1, "growth")])
def test_a_model_that_is_swapped_for_one_of_other_sizes(service, kept, verdict):
    for version in range(8):
        old = service.held[kept * version :]
        for _ in range(12):
            service.keep(KIB * service.random.randint(50 + 3 * version, 100 + 3 * version))
        for buffer in old:
            buffer.close()
            service.held.remove(buffer)
        service.serve(8)
    assert service.report()["verdict"] == verdict


def test_a_spike_that_is_under_way_at_the_last_sample_is_not_growth(service):
    for samples in (10, 8, 12):
        service.release()
        service.serve(60)
        service.serve(samples, service.keep)
    assert service.report()["growth"] == []


def test_nothing_loads_for_hours(service):
    service.load(100)
    service.idle(100)
    assert service.report()["verdict"] == "growth"


def busy_site(service, leaks_from):
    requests, chance, open_now = itertools.count(1), service.random, []

    def session():
        buffer = service.keep(KIB * chance.randint(1, 64))
        if (n := next(requests)) < leaks_from or n % 300:
            open_now.append(buffer)
        while len(open_now) > chance.randint(0, 300) and chance.random() < 0.9:
            open_now.pop(0).close()

    service.serve(60, session, requests=100)
    return service.report()["verdict"]


@pytest.mark.parametrize(
    ("leaks_from", "verdict"), [(1, "growth"), (3000, "growth"), (7000, "clean")]
)
def test_a_slow_leak_is_found_inside_a_busy_site(tmp_path, leaks_from, verdict):
    # In a process of its own, since ages are measured against all that a process has acquired.
    program = f"""
        import acl_guard as ag
        from test_work import Service, busy_site

        with ag.Device(0):
            print(busy_site(Service("samples"), {leaks_from}))
    """
    done = python(tmp_path, program, PYTHONPATH=f"{SUPPORT}:{Path(__file__).parent}")
    assert done.stdout == f"{verdict}\n", done.stderr


@pytest.mark.parametrize("gives_back", [False, True])
def test_a_high_water_mark_is_not_growth(service, gives_back):
    # Records come at a pace that halves as the work doubles.
    records = {round(1.7**n): 100 * KIB + n * KIB for n in range(14)}
    requests = itertools.count(1)

    def request():
        if nbytes := records.get(next(requests)):
            if gives_back and service.held:
                service.held.pop().close()
            service.keep(nbytes)

    service.serve(100, request, requests=10)
    assert service.report()["verdict"] == "clean"


def test_a_leak_that_starts_late_on_a_line_that_took_much_early_is_growth(service):
    service.serve(5, service.keep, requests=200)
    service.serve(80)
    service.serve(20, service.keep)
    assert service.report()["verdict"] == "growth"


def test_a_leak_behind_a_cache_on_the_same_line_is_growth(service):
    requests = itertools.count()
    service.serve(100, lambda: ((n := next(requests)) < 60 or n % 20 == 0) and service.keep())
    assert service.report()["verdict"] == "growth"
