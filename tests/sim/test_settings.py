import json
import math
import re

import pytest
from commands import json_of
from recordings import Sample, append
from soak_data import START, process, site, state
from waiting import wait_until

from acl_guard import InputError, sim


def limits_in_a_report(chip, path):
    """By kind, the limit that `report` takes from the name of a recording's chip."""
    owner = process()._replace(chip=chip)
    sites = [site(line, kind) for line, kind in enumerate(["stream", "event", "notify"], 1)]
    states = (state(dict.fromkeys(sites, n), START + 60 * n, owner) for n in range(1, 31))
    report = json_of("report", append(path, list(map(Sample, states))))
    return {found["kind"]: found["limit"] for found in report["growth"]}


@pytest.mark.parametrize("chip", ["310", "310p", "310B", "910", "910B", "A3", "950", "Ascend910B"])
def test_each_chip_has_the_limits_that_its_name_implies(idle, tmp_path, chip):
    sim.configure(chip=chip)
    published = limits_in_a_report(idle.text("aclrtGetSocName"), tmp_path / "recording")
    found = sim.settings()
    assert (found["streams"], found["events"]) == (published["stream"], published["event"])
    assert published["notify"] in (None, found["notifies"])


def test_a_limit_overrides_the_chip_in_either_order(idle):
    sim.configure(events=16, chip="310P")
    idle.SetDevice(0)
    assert (idle.get("GetEventAvailNum"), idle.get("GetStreamAvailableNum")) == (16, 1021)


def test_sizes_read_as_elsewhere(idle, suite):
    sizes = ["4096", "1GiB", "1.5 gib", "2G", "2Gi", "2GB", "7b", "1kB"]
    result = suite(f"""
        @pytest.mark.parametrize(
            "size", [pytest.param(s, marks=pytest.mark.acl_limit(device_memory=s)) for s in {sizes}]
        )
        def test_over(device, size):
            ag.DeviceBuffer(4 << 30).close()
    """)
    for size in sizes:
        sim.configure(memory=size)
        limit = re.search(r"over the limit of .*?([\d,]+) B", result.problems[f"test_over[{size}]"])
        assert limit[1] == f"{sim.settings()['memory']:,}"


def test_settings_round_trip(idle, tmp_path):
    card = tmp_path / 'a, "quoted" café'
    sim.configure(chip="Ascend910B3", events=9, reclaim=0.25, busy=True, card=card)
    saved = sim.settings()
    assert (saved["card"], saved["reclaim"], saved["busy"]) == (str(card), 0.25, math.inf)
    sim.configure(chip="310", card=None, busy=False)
    sim.configure(**saved)
    assert sim.settings() == saved


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("evnts", 1),
        ("events", -1),
        ("events", 1.5),
        ("events", None),
        ("events", 10**30),
        ("memory", "lots"),
        ("chip", "H100"),
        ("cann", 7),
        ("reclaim", math.nan),
        ("devices", 99),
        ("card", "/no/such/folder/card"),
    ],
)
def test_a_bad_setting_is_named_and_changes_nothing(idle, name, value):
    before = sim.settings()
    with pytest.raises(InputError, match=name + "="):
        sim.configure(streams=5, **{name: value})
    assert sim.settings() == before


@pytest.mark.parametrize("change", [{"chip": "310P"}, {"cann": 5}, {"devices": 1}])
def test_some_settings_wait_until_no_device_is_open(rt, change):
    sim.configure(**sim.settings())
    with pytest.raises(InputError, match=f"{next(iter(change))} cannot change while"):
        sim.configure(**change)


def test_a_busy_device_opens_after_a_while(idle):
    sim.configure(busy=True)
    assert idle.SetDevice(0) == idle.ask("CreateContext", 0)[0] == 507033
    sim.configure(busy=0.02)
    wait_until(lambda: not sim.settings()["busy"])
    assert idle.SetDevice(0) == 0


def test_the_variable_is_read_as_people_write_it(run):
    source = "rt.set_device(0); print(acl.get_soc_name(), rt.get_mem_info(1)[1])"
    assert run(source, ACL_GUARD_SIM=" memory = 1KiB, chip=310P,\n") == "Ascend310P3 1024"


@pytest.mark.parametrize("text", ["events=many", "events", "colour=red"])
def test_a_bad_variable_fails_the_first_calls_with_text(run, text):
    source = "print(acl.init(), rt.set_device(0), acl.get_recent_err_msg())"
    assert re.match(f"100000 100000 .*ACL_GUARD_SIM.*{text}", run(source, ACL_GUARD_SIM=text))


def test_a_bad_variable_is_an_error_in_python(start):
    process = start("from acl_guard import sim; sim.usage()", "", ACL_GUARD_SIM="events=many")
    assert re.search("acl_guard.*InputError.*ACL_GUARD_SIM.*events=many", process.communicate()[1])


@pytest.mark.parametrize(
    ("visible", "answer"),
    [("1,3", (2, 0)), ("0,1, 2", (2, 0)), ("2,9", (1, 0)), ("1,0", (0, 207004)), ("", (0, 207004))],
)
def test_visible_devices(run, visible, answer):
    variables = {"ACL_GUARD_SIM": "devices=4", "ASCEND_RT_VISIBLE_DEVICES": visible}
    assert run("print(rt.get_device_count())", **variables) == str(answer)


def test_the_report_counts_successful_calls_and_what_is_left(run, tmp_path):
    source = "rt.malloc(8, 0); rt.set_device(0); rt.malloc(8, 0); rt.free(1); print(os.getpid())"
    pid = run(source, ACL_GUARD_SIM=f"report={tmp_path}/%p.json")
    report = json.loads((tmp_path / f"{pid}.json").read_text())
    assert report["calls"] == {"aclrtSetDevice": 1, "aclrtMalloc": 1}
    assert (report["handles"], report["live"]["device_memory"], report["device_bytes"]) == (
        1,
        1,
        64,
    )
    assert [found["code"] for found in report["violations"]] == ["stale-handle"]


def test_error_text_is_read_once(rt):
    assert rt.SetDevice(7) == 107001
    assert re.search(r"EE1001.*device 7.*\nTraceBack", rt.text("aclGetRecentErrMsg"))
    assert rt.text("aclGetRecentErrMsg") is None
    assert [rt.PeekAtLastError(0), rt.GetLastError(0), rt.GetLastError(0)] == [107001, 107001, 0]


def test_a_failure_leaves_a_plog(run, tmp_path):
    source = "rt.set_device(0); rt.create_stream(); print(os.getpid())"
    pid = run(source, ACL_GUARD_SIM="streams=2", ASCEND_PROCESS_LOG_PATH=tmp_path)
    [log] = (tmp_path / "debug/plog").iterdir()
    assert re.fullmatch(rf"plog-{pid}_\d{{17}}\.log", log.name)
    head = rf"\[ERROR\] RUNTIME\({pid},.*\):\d{{4}}-\d\d-\d\d-\d\d:\d\d:\d\d\.\d{{3}}\.\d{{3}} "
    assert re.search(head + r".*ErrCode=207008, desc=\[.*no stream resource\]", log.read_text())
