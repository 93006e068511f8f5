"""`augfeed top`: feeds, jobs and a verdict, live in a terminal."""

import contextlib
import math
import time
from collections import deque
from collections.abc import Sequence
from typing import Annotated

import typer
from rich import box
from rich.console import Console, Group, RenderableType
from rich.live import Live
from rich.table import Column, Table
from rich.text import Text

from augfeed import FeedError
from augfeed_server.commands import connecting
from augfeed_server.commands.options import option
from augfeed_server.datasets import printable
from augfeed_server.monitoring.activity import Activity, Reading, activity
from augfeed_server.monitoring.remote import RemoteFeeder, find_feeders
from augfeed_server.monitoring.tables import FEED_COLUMNS, JOB_COLUMNS, tabulate

_WINDOW_SECONDS = 10
_ONCE_READINGS = 4
_BAR_CELLS = 6
_NAMES = ("Feed", "Trainer")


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
    feeders = find_feeders(addresses, *connecting.credentials(token_file, tls, tls_ca, tls_cert, tls_key))
    console = Console(markup=False, highlight=False, emoji=False)
    if once or not console.is_terminal:
        console.print(_one_view(feeders, interval))
        return
    windows = [deque[Reading](maxlen=2 + int(_WINDOW_SECONDS / interval)) for _ in feeders]
    with contextlib.suppress(KeyboardInterrupt), Live(console=console, auto_refresh=False) as live:
        while True:
            live.update(Group(*map(_next_view, feeders, windows)), refresh=True)
            time.sleep(interval)


def _one_view(feeders: Sequence[RemoteFeeder], interval: float) -> Group:
    rounds = []
    for number in range(_ONCE_READINGS):
        time.sleep(interval if number else 0)
        rounds.append([feeder.read() for feeder in feeders])
    return Group(*(_view(feeder.name, activity(own)) for feeder, *own in zip(feeders, *rounds, strict=True)))


def _next_view(feeder: RemoteFeeder, window: deque[Reading]) -> RenderableType:
    try:
        window.append(feeder.read())
    except FeedError as error:  # it may be back in a moment
        window.clear()
        return Text(f"{error}\n", "red")
    return _view(feeder.name, activity(window))


def _view(name: str, current: Activity) -> Group:
    tables, rows = tabulate(current), []
    for job, (*cells, queue) in zip(current.jobs, tables.jobs, strict=True):
        filled = math.ceil(_BAR_CELLS * job.depth / max(job.capacity, 1))
        rows.append([*cells, f"{'█' * filled:·<{_BAR_CELLS}} {queue}"])
    # The verdict comes first, so that a short terminal cuts off jobs instead.
    return Group(
        Text.assemble((printable(name), "bold"), f"  {tables.summary}"),
        Text(f"{tables.verdict}\n", "green" if tables.is_well else "bold yellow"),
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
