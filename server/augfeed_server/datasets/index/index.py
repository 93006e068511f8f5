"""One source's samples in flat columns: all that serving needs, and what is kept between runs."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from augfeed_augment.program import Column
from augfeed_server.datasets.account import Books
from augfeed_server.datasets.decode.images import ImageRules
from augfeed_server.datasets.decode.planes import PlaneRules
from augfeed_server.datasets.decode.shrinking import shrunk_sizes
from augfeed_server.datasets.decode.truth import TruthRules
from augfeed_server.datasets.entries import Database, Task
from augfeed_server.datasets.labels.boxes import Boxes
from augfeed_server.datasets.labels.fields import FieldColumn
from augfeed_server.datasets.problems import Problem
from augfeed_server.storage.spans import ByteRanges
from augfeed_server.storage.texts import Texts

# A pair's files, in the order of its row in `Index.files`.
FIRST, SECOND, TRUTH, RIGHT_TRUTH, MASK = range(5)


@dataclass(frozen=True)
class Index:
    task: Task
    title: str  # the format and the part of it that was taken
    names: Texts
    source_ids: Texts
    roles: list[str]  # of a sample's files: "image", "second", "mask", or the name of a per-pixel kind
    # A row for each sample, with a file for each role, or "" if it lacks that one. In a database, keys.
    files: Texts
    file_lengths: NDArray[np.uint32]  # 0 where it is not known, as for a record
    file_checksums: NDArray[np.uint32]
    plain_jpegs: NDArray[np.bool_]
    sizes: NDArray[np.int32]
    orientations: NDArray[np.uint8]  # the EXIF turn to apply
    checksums: NDArray[np.uint32]
    versions: NDArray[np.int64]  # changes with the lengths and times of a sample's files
    groups: NDArray[np.int64]  # equal for samples that are nearly the same; 0 for one that has no group
    boxes: Boxes
    crowds: NDArray[np.bool_]  # for each box
    kinds: list[str]  # the kinds of label that the files hold
    labels: dict[str, Column]  # those of the per-box kinds that were asked for
    fields: dict[str, FieldColumn]  # all that its objects have, if fields were asked for
    keypoint_names: list[str]
    sparse: bool
    classes: list[str]  # without the background, unless they are those of semantic labels
    source_class_ids: list[str]
    training_classes: int  # how many of them, from the first, the training split has
    rules: TruthRules
    image_rules: ImageRules
    plane_rules: PlaneRules
    database: Database | None
    problems: list[Problem]
    books: Books
    unreadable: dict[int, Problem]  # by sample
    spans: ByteRanges | None = None  # for each of `files`, if any lies in an archive or a bucket

    @cached_property
    def decoded_sizes(self) -> NDArray[np.int32]:
        return shrunk_sizes(self.sizes, self.image_rules.max_side)

    @property
    def later_rules(self) -> str:
        """The settings that `rules` does not show, or "" if they are the defaults."""
        settings = self.image_rules, self.rules.flow_scale
        of_planes = "" if self.plane_rules == PlaneRules() else repr(self.plane_rules)
        return ("" if settings == (ImageRules(), None) else repr(settings)) + of_planes

    @property
    def files_per_sample(self) -> int:
        return len(self.roles)

    def files_of(self, sample: int) -> list[str]:
        return self.files[sample * self.files_per_sample : (sample + 1) * self.files_per_sample]
