"""A job's place in a feed, and the small JSON value that saves it."""

import copy
import logging
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from augfeed.errors import MismatchError, OptionError

log = logging.getLogger("augfeed")

_FIRST_FIELDS = ("fingerprint", "seed", "shuffle", "epoch", "position")
_FIELDS = {1: _FIRST_FIELDS, 2: (*_FIRST_FIELDS, "choices", "step_size")}  # by version
_FINGERPRINT_PARTS = ("the data", "the recipe", "the sampling version")


class Cursor(NamedTuple):
    epoch: int
    position: int  # samples of this epoch that all ranks together have had


class Identity(NamedTuple):
    """With a cursor, all that decides which samples come next."""

    fingerprint: str
    seed: int
    shuffle: bool
    # From version 2 on.
    choices: dict[str, Any]  # the fingerprint covers them; these are for people to read
    step_size: int | None  # the samples that all ranks take in a step, if the recipe draws for each step


def save(identity: Identity, cursor: Cursor) -> dict[str, Any]:
    """A job with nothing more to record gets the flat form of version 1, as the manual promises."""
    version = 2 if identity.choices or identity.step_size else 1
    values = copy.deepcopy(identity._asdict()) | cursor._asdict()
    return {"version": version, **{name: values[name] for name in _FIELDS[version]}}


def restore(
    state: Mapping[str, Any],
    identity: Identity,
    samples: int,
    corrections: Mapping[str, str],
    *,
    strict: bool,
) -> Cursor:
    """`corrections` says what has changed since the feed had each of some earlier fingerprints."""
    if not isinstance(state, Mapping) or "version" not in state:
        raise OptionError("this is not a state from Loader.state_dict()")
    if state["version"] not in tuple(_FIELDS):
        raise OptionError(f"the state has version {state['version']!r}; this augfeed reads 1 and 2")
    if missing := [name for name in _FIELDS[state["version"]] if name not in state]:
        raise OptionError(f"the state lacks {', '.join(missing)}")
    saved = Identity._make(map(state.get, Identity._fields))
    epoch, position = state["epoch"], state["position"]
    damage = f"there is no position {position!r} in epoch {epoch!r}"
    if not (type(epoch) is type(position) is int and 0 <= epoch < 2**63 and position >= 0):
        raise OptionError(f"the state is damaged: {damage}")
    changes = []
    if correction := corrections.get(str(saved.fingerprint)):
        saved, changes = saved._replace(fingerprint=identity.fingerprint), [correction]
    if differences := "; ".join(_differences(saved, identity)):
        refusal = f"the state is for other samples: {differences}"
        is_other_data = _data(saved) != _data(identity)
        if _order(saved) != _order(identity) or (is_other_data and _subset(saved) != _subset(identity)):
            raise MismatchError(refusal)
        if is_other_data:
            if strict:
                raise MismatchError(f"{refusal}. To resume at the start of its epoch, give strict=False")
            log.warning("the samples have changed, so epoch %d starts again: %s", epoch, differences)
            return Cursor(epoch, 0)
        if strict:
            raise MismatchError(f"{refusal}. To keep its place, give strict=False")
        changes.append(differences)
    elif saved.step_size != identity.step_size:
        changes.append(
            f"batch_size times world_size is {saved.step_size} in the state and {identity.step_size} here, "
            "so the size that is drawn for each batch is another"
        )
    if position >= samples:
        raise OptionError(
            f"the state {'does not fit this recipe' if differences else 'is damaged'}: {damage}"
        )
    if changes:
        log.warning("the state's place is kept, but the augmentation differs: %s", "; ".join(changes))
    return Cursor(epoch, position)


def _order(identity: Identity) -> tuple[object, ...]:
    """Beside the data, what gives a place its meaning."""
    return str(identity.fingerprint).split("-")[2:], identity.seed, identity.shuffle


def _subset(identity: Identity) -> tuple[object, ...]:
    choices = identity.choices if isinstance(identity.choices, Mapping) else {}
    return choices.get("subset"), choices.get("validation")


def _data(identity: Identity) -> str:
    return str(identity.fingerprint).partition("-")[0]


def _differences(saved: Identity, own: Identity) -> Iterator[str]:
    def differing(name: str, there: object, here: object) -> str:
        return f"{name} is {there!r} in the state and {here!r} here"

    if saved.fingerprint != own.fingerprint:
        cause = differing_parts(str(saved.fingerprint), own.fingerprint)
        yield f"{differing('fingerprint', saved.fingerprint, own.fingerprint)} ({cause})"
        choices = saved.choices if isinstance(saved.choices, Mapping) else {}
        for name in {**choices, **own.choices}:
            if choices.get(name) != own.choices.get(name):
                yield differing(name, choices.get(name), own.choices.get(name))
    for name in ("seed", "shuffle"):
        if getattr(saved, name) != getattr(own, name):
            yield differing(name, getattr(saved, name), getattr(own, name))


class Breaks:
    """Tells epochs of a fixed number of steps from a job that stops within an epoch to go on later."""

    def __init__(self) -> None:
        self._last: Cursor | None = None  # where the last loop that was left early had got to
        self._is_fixed = self._has_warned = False

    def note(self, cursor: Cursor) -> None:
        self._is_fixed, self._last = self._last == (cursor.epoch - 1, cursor.position), cursor

    def place_to_save(self, cursor: Cursor) -> Cursor:
        if cursor is not self._last:
            return cursor
        if self._is_fixed:
            return Cursor(cursor.epoch + 1, 0)
        if not self._has_warned:
            self._has_warned = True
            log.warning(
                "this state resumes at sample %d of epoch %d, where a loop was left. If that ended the "
                "epoch, call set_epoch(loader.epoch) before state_dict()",
                cursor.position,
                cursor.epoch,
            )
        return cursor


def check_epoch(restored: Cursor, epoch: int) -> None:
    """Guards a restored place against `set_epoch()` from a loop that does not know of it."""
    place = f"the restored state, which is at sample {restored.position} of epoch {restored.epoch}"
    if epoch < restored.epoch:
        raise OptionError(
            f"set_epoch({epoch}) would throw away {place}, and repeat samples: "
            "resume with `for epoch in range(loader.epoch, epochs)`"
        )
    # A job whose epochs end with a `break` does this on purpose.
    if epoch > restored.epoch:
        log.warning("set_epoch(%d) moves on from %s: the samples between are left out", epoch, place)


def differing_parts(one: str, other: str) -> str:
    """Says what makes two fingerprints differ."""
    parts = zip(_FINGERPRINT_PARTS, one.split("-"), other.split("-"), strict=False)
    return "a change in " + (
        " and ".join(name for name, mine, theirs in parts if mine != theirs) or "its form"
    )
