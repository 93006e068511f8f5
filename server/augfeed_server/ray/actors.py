"""Starts and stops a named group of replicas. Ray keeps them alive; no batch passes through it."""

import contextlib
import logging
import math
import os
import re
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray

from augfeed_server.ray.placing import Place, spread
from augfeed_server.ray.replica import FeederActor
from augfeed_server.system.errors import SetupError

_NAMESPACE = "augfeed"
_PLACING_SECONDS = 120
_STOPPING_SECONDS = 30


@dataclass(frozen=True)
class Group:
    name: str
    replicas: int
    cpus: int  # of each
    gpus: float
    port: int
    metrics_port: int
    arguments: Sequence[str]  # of `augfeed serve`


@contextlib.contextmanager
def connected(cluster: str) -> Iterator[None]:
    if cluster == "auto":
        cluster = os.environ.get("RAY_ADDRESS") or cluster
    if cluster != "auto":
        _require_listening(cluster)
    try:
        ray.init(address=cluster, namespace=_NAMESPACE, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, RuntimeError, ValueError) as error:
        raise SetupError(f"cannot join the Ray cluster {cluster!r}: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


def _require_listening(cluster: str) -> None:
    """Ray itself would keep trying for minutes."""
    named = re.fullmatch(r"([^/]+):([0-9]{1,5})", cluster)
    if named is None or int(named[2]) > 65535:
        raise SetupError(f"--cluster {cluster!r} is not the HOST:PORT of Ray's head, such as 10.0.0.1:6379")
    try:
        socket.create_connection((named[1].strip("[]"), int(named[2])), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise SetupError(f"no Ray cluster answers at {cluster} ({error})") from None


def start(group: Group) -> list[str]:
    """Returns the addresses once all replicas serve. If one cannot, none stays."""
    if _members(group.name):
        raise SetupError(f"the group {group.name!r} is already up: take it down, or choose another --group")
    places = spread(group.replicas, {"CPU": group.cpus, "GPU": group.gpus}, _free_by_host())
    actors = {}
    try:
        for place in places:
            actors[place.address(group.port)] = _create(group, place)
        _await_serving(actors)
    except BaseException:
        _end(list(actors.values()))
        raise
    return list(actors)


def stop(name: str) -> int:
    """Returns how many replicas there were."""
    if not (members := _members(name)):
        raise SetupError(f"no group {name!r} is up on this cluster")
    _end([ray.get_actor(member) for member in members])
    return len(members)


def _end(actors: Sequence[Any]) -> None:
    """The feeders go first: Ray kills an actor's children before they can remove their shared memory."""
    try:
        stops = [actor.stop.remote() for actor in actors]
        ray.wait(stops, num_returns=len(stops), timeout=_STOPPING_SECONDS)  # a node may be away
    finally:
        for actor in actors:
            ray.kill(actor)


def _members(name: str) -> list[str]:
    return [actor for actor in ray.util.list_named_actors() if actor.rpartition("@")[0] == name]


def _free_by_host() -> dict[str, Counter[str]]:
    available = ray._private.state.available_resources_per_node()  # Ray's developer API
    free: dict[str, Counter[str]] = defaultdict(Counter)
    for node in ray.nodes():
        free[node["NodeManagerAddress"]].update(available.get(node["NodeID"], {}))
    return free


def _create(group: Group, place: Place) -> Any:
    address = place.address(group.port)
    # Ray shows an actor its own GPUs alone, numbered from 0.
    device = ",".join(f"cuda:{index}" for index in range(math.ceil(group.gpus))) or "cpu"
    defaults = {"AUGFEED_WORKERS": str(group.cpus), "AUGFEED_DEVICE": device}
    actor = ray.remote(FeederActor).options(
        name=f"{group.name}@{address}",
        lifetime="detached",
        max_restarts=-1,
        num_cpus=group.cpus,
        num_gpus=group.gpus,
        # By address, not by node id, which changes when a node comes back.
        resources={f"node:{place.host}": 0.001},
    )
    return actor.remote(address, place.address(group.metrics_port), group.arguments, defaults)


def _await_serving(actors: dict[str, Any]) -> None:
    opening = dict(actors)
    while opening:
        for address, actor in list(opening.items()):
            try:
                serves, failure = ray.get(actor.state.remote(), timeout=_PLACING_SECONDS)
            except ray.exceptions.RayError as error:
                cause = str(error).strip().rpartition("\n")[2]
                raise SetupError(f"Ray cannot run the replica at {address} ({cause})") from None
            if serves:
                del opening[address]
            elif failure:
                raise SetupError(f"the replica at {address} does not start: {failure}")
        time.sleep(0.2)
