from internals import LedgerCollector
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.parser import text_string_to_metric_families
from recordings import DeviceState, as_snapshot
from soak_data import GIB, HOSTILE, MIB, full_state, process, site, state

# As docs/long-runs.md gives them.
MOST_PROCESSES, MOST_SITES, LONGEST_LABEL = 128, 10, 160


def scrape(states):
    snapshots = list(map(as_snapshot, states))
    registry = CollectorRegistry()
    registry.register(LedgerCollector(lambda: snapshots))
    families = text_string_to_metric_families(generate_latest(registry).decode())
    return {family.name.removeprefix("acl_guard_"): family.samples for family in families}


def test_a_device_sums_its_live_processes_by_physical_number():
    devices = (DeviceState(0, 6, total_bytes=64 * GIB),)
    held = {site(1): GIB, site(2, "stream"): 3}
    states = ["live", "live", "killed", "exited"]
    found = scrape([state(held, owner=process(*p), devices=devices) for p in enumerate(states)])
    assert [(s.labels, s.value) for s in found["device_tracked_bytes"]] == [
        ({"device": "6"}, 2 * GIB)
    ]
    assert [s.value for s in found["device_limit_bytes"]] == [64 * GIB]
    assert {s.labels["kind"]: s.value for s in found["device_tracked_handles"]} == {
        "stream": 6,
        "event": 0,
    }
    assert [s.labels["state"] for s in found["process_info"]] == states[:3]


def test_findings_gaps_and_hung_calls_show():
    found = scrape([full_state()._replace(process=process())])
    assert [(s.labels["code"], s.value) for s in found["process_findings"]] == [("double_free", 2)]
    assert found["process_gaps"][0].value == 1
    assert found["process_longest_call_seconds"][0].value == 0.25


def test_series_are_bounded_and_still_add_up():
    held = {site(line): line * MIB for line in range(1, 31)}
    found = scrape([state(held, owner=process(rank)) for rank in range(140)])
    assert len(found["site_bytes"]) == MOST_PROCESSES * (MOST_SITES + 1)
    assert found["processes_omitted"][0].value == 140 - MOST_PROCESSES
    assert sum(s.value for s in found["site_bytes"] if s.labels["rank"] == "0") == 465 * MIB
    assert found["device_tracked_bytes"][0].value == 140 * 465 * MIB


def test_the_programs_text_stays_one_short_label():
    owner = process(program="x" * 1000 + HOSTILE)
    (info,) = scrape([state({site(1, file=HOSTILE): MIB}, owner=owner)])["process_info"]
    assert len(info.labels["program"]) == LONGEST_LABEL
    assert HOSTILE[:50] in info.labels["program"]
    assert info.labels["program"].isprintable()
