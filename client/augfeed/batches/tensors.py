"""What each tensor of a feed is. The Loader goes by roles, since names differ between feeds."""

from collections.abc import Mapping
from types import MappingProxyType

from augfeed_protos.v1 import feeder_pb2 as pb


class Tensors:
    """A tensor that the feed does not describe is passed on as it is."""

    def __init__(self, feed: pb.Feed, fields: Mapping[str, str] = MappingProxyType({})) -> None:
        self.fields = fields  # by their keys in a batch
        specs = feed.tensors
        self.images = frozenset(spec.name for spec in specs if spec.role == pb.ROLE_IMAGE)
        self.per_box = frozenset(spec.name for spec in specs if spec.per_box).union(fields)
        self.points = [spec.name for spec in specs if spec.role in (pb.ROLE_KEYPOINTS, pb.ROLE_POINTS)]
        self.maps = [spec.name for spec in specs if spec.role == pb.ROLE_MAP]
        self.source_planes = [spec for spec in specs if spec.role == pb.ROLE_SOURCE_PLANE]
        self.by_role = {spec.role: spec.name for spec in specs}  # for the roles that only one can have
        self.mask_ratio = max([1, *(spec.ratio for spec in specs)])
        self._paddings = {spec.name: spec.padding for spec in specs}
        self.of_steps = "out_sizes" in self._paddings
        # Matching networks see less of a false edge that way. Detectors are trained with zeros.
        self.repeats_edges = feed.task in (pb.TASK_STEREO, pb.TASK_FLOW)

    def padding(self, name: str) -> float:
        return self._paddings.get(name, 0)
