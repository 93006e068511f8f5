"""The fields of objects' annotations that a job asks for, and their keys in its batches."""

from collections.abc import Iterable, Mapping

from augfeed.errors import OptionError
from augfeed_protos.v1 import feeder_pb2 as pb

Fields = Iterable[str] | Mapping[str, str]

PREFIX = "fields."  # of a field's tensor, and of its key among a batch's `labels_on_host`
# The keys that have a meaning of their own also in a job whose feed has no such tensor.
_RESERVED = {"pixel_mask", "has_mask", "box_valid", "masks", "index_map", "keypoints", "plans", "datasets"}


def by_key(fields: object) -> dict[str, str]:
    """The field that each of a batch's keys gets."""
    if fields is None:
        return {}
    if isinstance(fields, Iterable) and not isinstance(fields, str):
        pairs = list(fields.items()) if isinstance(fields, Mapping) else [(name, name) for name in fields]
        if all(isinstance(name, str) and name and name.isprintable() for pair in pairs for name in pair):
            return dict(pairs)
    raise OptionError(f"fields is {fields!r}; give a list of the annotations' fields, such as ['track_id']")


def require_free_keys(fields: Mapping[str, str], feed: pb.Feed) -> None:
    names = {spec.name for spec in feed.tensors}
    for key in sorted(fields.keys() & (names | _RESERVED)):
        raise clash(key, "a batch")


def clash(key: str, owner: str) -> OptionError:
    return OptionError(
        f"fields has {key!r}, which is a key of {owner} already: give that field another, "
        f"as in fields={{'my_{key}': {key!r}}}"
    )
