"""`augfeed top`: feeds, jobs and a verdict, live in a terminal."""

import contextlib
import math
import time
from collections.abc import Collection, Mapping, Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console, Group
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from augfeed import FeedError
from augfeed_server.commands import connecting
from augfeed_server.commands.options import option
from augfeed_server.monitoring.activity import Activity
from augfeed_server.monitoring.ranks import fold_ranks
from augfeed_server.monitoring.remote import survey
from augfeed_server.monitoring.steady import Steady
from augfeed_server.monitoring.tables import FEED_COLUMNS, JOB_COLUMNS, tabulate
from augfeed_server.monitoring.watch import Watch
from augfeed_server.system.text import printable

_WINDOW_SECONDS = 10
_ONCE_READINGS = 4
_BAR_CELLS = 6
_NAMES = ("Feed", "Trainer")
_STYLES = {"well": "green", "measuring": "dim", "ill": "bold yellow"}


def top(
    addresses: Annotated[
        list[str],
        typer.Argument(metavar="ADDRESS...", help="A feeder's gRPC address, or its metrics address or URL."),
    ],
    once: Annotated[bool, option("--once", "Watch for three intervals, print one table and end.")] = False,
    interval: Annotated[float, option("--interval", "Seconds between readings.", min=0.1, max=3600)] = 1,
    token_file: connecting.TokenFile = None,
    tls: connecting.UseTls = False,
    tls_ca: connecting.TlsCa = None,
    tls_cert: connecting.TlsCert = None,
    tls_key: connecting.TlsKey = None,
) -> None:
    """Show each job's queue, rate and waiting, and say what holds it up."""
    if math.isnan(interval):
        raise typer.BadParameter("give a number of seconds", param_hint="--interval")
    token, trust = connecting.credentials(token_file, tls, tls_ca, tls_cert, tls_key)
    console = Console(markup=False, highlight=False, emoji=False)
    once = once or not console.is_terminal
    length = _ONCE_READINGS if once else 2 + int(_WINDOW_SECONDS / interval)
    watches: dict[str, Watch] = {}

    def look() -> list[FeedError]:
        """Anew each time, since replicas come and go."""
        nonlocal watches
        readings, errors = survey(addresses, token, trust)
        watches = {name: watches.get(name) or Watch(length) for name in readings}
        for name, reading in readings.items():
            watches[name].add(reading)
        return errors

    errors = look()
    for _ in range(length - 1 if once and watches else 0):
        time.sleep(interval)
        errors = look()
    if not watches:
        raise errors[0]
    if once:
        console.print(_screen(watches, errors))
        return
    with contextlib.suppress(KeyboardInterrupt), Live(console=console, auto_refresh=False) as live:
        while True:
            live.update(_screen(watches, errors), refresh=True)
            time.sleep(interval)
            errors = look()


def _screen(watches: Mapping[str, Watch], errors: Sequence[FeedError]) -> Group:
    activities = {name: watch.activity() for name, watch in watches.items()}
    return Group(
        *(Text(f"{error}\n", "red") for error in errors),
        *(
            _view(name, current, activities.values(), watches[name].steady)
            for name, current in activities.items()
        ),
    )


def _view(name: str, current: Activity, replicas: Collection[Activity], steady: Steady) -> Group:
    tables, rows = tabulate(current, replicas, steady), []
    for ranks, (*cells, queue) in zip(fold_ranks(current.jobs), tables.jobs, strict=True):
        job = min(ranks, key=lambda job: job.depth)
        filled = math.ceil(_BAR_CELLS * job.depth / max(job.capacity, 1))
        rows.append([*cells, f"{'█' * filled:·<{_BAR_CELLS}} {queue}"])
    # The verdict comes first, so that a short terminal cuts off jobs instead.
    return Group(
        Text.assemble((printable(name), "bold"), f"  {tables.summary}"),
        Text(f"{tables.verdict}\n", _STYLES[tables.mood]),
        _table(FEED_COLUMNS, tables.feeds),
        Text(),
        Group(_table(JOB_COLUMNS, rows), Text()) if rows else Group(),
    )


def _table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> Table:
    columns = (
        Column(header, overflow="fold") if header in _NAMES else Column(header, justify="right", no_wrap=True)
        for header in headers
    )
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False)
    for row in rows:
        table.add_row(*map(Text, row))
    return table
