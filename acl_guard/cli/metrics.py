"""`acl-guard metrics`: a Prometheus exporter for every ledger on this host."""

import argparse
import contextlib
import signal
import sys

from acl_guard.cli import FINE
from acl_guard.errors import AclGuardError, InputError
from acl_guard.ledger import host


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on (127.0.0.1)")
    parser.add_argument("--port", type=int, default=9464, help="0 picks a free one (9464)")
    parser.add_argument("--once", action="store_true", help="print the metrics once, and exit")


def main(args: argparse.Namespace) -> int:
    try:
        import prometheus_client
    except ImportError:
        raise AclGuardError(
            "This needs prometheus_client, which is acl_guard's `metrics` extra. Install it with"
            " `pip install prometheus-client`."
        ) from None
    from acl_guard.report.metrics import LedgerCollector

    registry = prometheus_client.CollectorRegistry()
    registry.register(LedgerCollector(host.read_all))
    first = prometheus_client.generate_latest(registry)  # A bad ledger folder stops us here.
    if args.once:
        sys.stdout.buffer.write(first)
        return FINE
    if not 0 <= args.port <= 65535:
        raise InputError(f"--port must be from 0 to 65535, not {args.port}.")
    try:
        server, thread = prometheus_client.start_http_server(args.port, args.host, registry)
    except OSError as error:
        raise InputError(
            f"Cannot listen on {args.host} port {args.port}: {error.strerror}."
            " Choose another --host or --port."
        ) from error
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # As pid 1 it would be ignored.
    address = f"[{args.host}]" if ":" in args.host else args.host
    with contextlib.suppress(KeyboardInterrupt):
        print(f"Serving http://{address}:{server.server_port}/metrics", file=sys.stderr, flush=True)
        thread.join()
    return FINE
