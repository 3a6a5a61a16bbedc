"""The only way from a test to a private name, so that a refactoring changes only this file.

Add a name only for a fact that cannot be seen from outside, or only at a great cost in time.
Each is imported on first use. A child process needs `programs.SUPPORT` on its PYTHONPATH.
"""

import pkgutil

_HOMES = {
    # Tables, of which every row is tried or compared with the simulator's own.
    "ROWS": "acl_guard.runtime.tables:ROWS",
    "FUNCTIONS": "acl_guard.runtime.tables:FUNCTIONS",
    "KIND_ROWS": "acl_guard.runtime.tables:KIND_ROWS",
    "KINDS": "acl_guard.runtime.tables:KINDS",
    "KIND_NAMES": "acl_guard.runtime.tables:KIND_NAMES",
    "lib": "acl_guard.runtime._native:lib",
    "provider": "acl_guard.runtime.core:provider",
    # The steps of the event pool, which are left out in turn to show that its tests notice.
    "event_pool": "acl_guard.guards._events.pool",
    "event_protocols": "acl_guard.guards._events.protocols",
    # Pure algorithms, which are given thousands of inputs.
    "find_trends": "acl_guard.analysis.growth.trend:find",
    "Queues": "acl_guard.analysis.waits:Queues",
    "Task": "acl_guard.analysis.waits:Task",
    "follow": "acl_guard.analysis.waits:follow",
    # A ledger's bytes, damaged or half written, and the layout that they must have.
    "ffi": "acl_guard.runtime._native:ffi",
    "structs": "acl_guard.runtime.structs",
    "ledger_binding": "acl_guard.runtime.ledger",
    # Readers of live processes, given made-up ones: at chosen times, or by the hundred.
    "diagnose": "acl_guard.doctor.live:diagnose",
    "StallWatcher": "acl_guard.doctor.stalls:StallWatcher",
    "Sampler": "acl_guard.ledger.sampler:Sampler",
    "LedgerCollector": "acl_guard.report.metrics:LedgerCollector",
}


def __getattr__(name):
    if name not in _HOMES:
        raise AttributeError(name)
    return pkgutil.resolve_name(_HOMES[name])
