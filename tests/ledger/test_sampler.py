from dataclasses import replace

from internals import Sampler
from recordings import as_snapshot
from soak_data import MIB, START, site, state


def test_a_label_for_each_sample_is_kept_in_bounded_memory_and_with_the_right_sites():
    first, sampler = as_snapshot(state({site(1): MIB})), Sampler()
    [group] = first.groups
    for minute in range(3000):
        labelled = replace(group, site=group.site._replace(label=str(minute)), bytes=minute + 1)
        taken = replace(first, time=START + 60 * minute, groups=(labelled,))
        histories = list(sampler.sample([taken], last=minute == 2999))
    [history] = histories
    assert 512 < len(history) <= 1024
    assert len(history.sites) < 2048
    assert (history.time[0], history.time[-1]) == (START, taken.time)
    for time in history.time[::20]:
        [held] = history.at(time).groups
        assert int(held.label) == held.bytes - 1 == (time - START) / 60
