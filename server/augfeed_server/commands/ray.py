"""`augfeed ray`: replicas as actors on an existing Ray cluster."""

import importlib.util
from typing import Annotated

import typer

from augfeed_server.commands.options import option, warn_of_secrets
from augfeed_server.system.errors import SetupError

ray = typer.Typer(help="Run replicas on a Ray cluster.", no_args_is_help=True, rich_markup_mode=None)

Cluster = Annotated[str, option("--cluster", "Ray's HOST:PORT. By default, RAY_ADDRESS or this node's.")]
GroupName = Annotated[str, option("--group", "Names these replicas, to take them down by.")]


@ray.command()
def up(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="-- SERVE_ARGUMENTS...", help="As for `augfeed serve`, with absolute paths."),
    ],
    replicas: Annotated[int, option("--replicas", "How many.", min=1, max=251)] = 2,
    cpus: Annotated[int, option("--cpus", "CPUs, and so workers, of each.", min=1, max=1024)] = 4,
    gpus: Annotated[float, option("--gpus", "GPUs of each; a fraction shares one.")] = 0,
    port: Annotated[int, option("--port", "Of a node's first replica.", min=1, max=65535)] = 50051,
    metrics_port: Annotated[int, option("--metrics-port", "Likewise.", min=1, max=65535)] = 9464,
    cluster: Cluster = "auto",
    group: GroupName = "augfeed",
) -> None:
    """Place replicas, and print their addresses once they serve. They outlive this command."""
    if not (0.01 <= gpus < 1 or (gpus >= 0 and float(gpus).is_integer())):
        raise SetupError(f"--gpus is {gpus:g}; give a whole number, or a fraction from 0.01 to 1")
    if any(argument.partition("=")[0] in ("--listen", "--metrics") for argument in arguments):
        raise SetupError("each replica listens on its node's address: use --port and --metrics-port")
    warn_of_secrets()
    _require_ray()
    from augfeed_server.ray import actors

    with actors.connected(cluster):
        addresses = actors.start(actors.Group(group, replicas, cpus, gpus, port, metrics_port, arguments))
    print(*addresses, sep="\n")


@ray.command()
def down(cluster: Cluster = "auto", group: GroupName = "augfeed") -> None:
    """Stop a group's replicas."""
    _require_ray()
    from augfeed_server.ray import actors

    with actors.connected(cluster):
        print(f"Replicas stopped: {actors.stop(group)}")


def _require_ray() -> None:
    if importlib.util.find_spec("ray") is None:
        raise SetupError("Ray is not installed (it comes with augfeed's extra `ray`)")
