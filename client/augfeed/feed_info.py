"""What a Loader tells of its feed."""

import functools
import json
import os
from collections.abc import Sequence

from augfeed.adapters import coco
from augfeed.batches.finishing import Finish
from augfeed.preprocessor import VERSION, Preprocessor, image_fields
from augfeed.problems import ProblemSummary
from augfeed.replicas.cluster import Cluster
from augfeed_protos.v1 import feeder_pb2 as pb


class FeedInfo:
    """A part of `Loader`, which sets these."""

    _feed: pb.Feed
    _chosen: pb.Choices
    _cluster: Cluster
    _scoring: coco.Scoring
    _finish: Finish

    @property
    def task(self) -> str:
        """One of detection, semantic, depth, stereo and flow."""
        return pb.Task.Name(self._feed.task).removeprefix("TASK_").lower()

    @property
    def samples(self) -> int:
        """In one epoch. A subset has fewer than there are `sample_names`, and a mix may have more."""
        return self._feed.samples

    @property
    def datasets(self) -> list[str]:
        """The titles of those that the feed joins. If there are several, a batch's `datasets` index them."""
        return list(self._feed.datasets)

    @property
    def problems(self) -> list[ProblemSummary]:
        """What was repaired, guessed, noted or dropped when the dataset was read, one for each code."""
        return [
            ProblemSummary(each.code, each.outcome, each.count, each.message) for each in self._feed.problems
        ]

    @property
    def classes(self) -> list[str]:
        """The name of each label."""
        return list(self._feed.classes)

    @property
    def background(self) -> bool:
        """Whether label 0 is the background, and so no class."""
        return self._feed.background

    @property
    def source_class_ids(self) -> list[str]:
        """What the dataset calls each label, such as COCO's category id."""
        return list(self._feed.source_class_ids)

    @property
    def truth_scale(self) -> float:
        """Disparity and flow are in pixels times this."""
        return self._feed.truth_scale

    @property
    def sample_names(self) -> list[str]:
        """Unique names, which a batch's `ids` index."""
        return self._listing[0]

    @property
    def source_ids(self) -> list[str]:
        """What the dataset calls each sample: VOC stems, COCO image ids."""
        return self._listing[1]

    def coco_results(
        self,
        predictions: Sequence[coco.Fields],
        targets: coco.Fields | Sequence[coco.Fields],
        iou_type: str | None = None,
    ) -> list[coco.Record]:
        """One batch's records for pycocotools or a results file. Filler is left out.

        Args:
            predictions: for each image, `boxes` in its pixels, `labels` and `scores`, and perhaps `masks` or
                `keypoints`. That is what torchvision's detectors return.
            targets: the batch, or its targets from a FeedDataset.
            iou_type: what is to be scored: "bbox", "segm" or "keypoints". By default, masks if there are any.
        """
        return self._scoring.results(predictions, targets, iou_type)

    def coco_ground_truth(self, path: str | os.PathLike[str] | None = None) -> coco.Record:
        """The feed's annotations in COCO's form, with the ids of `coco_results`. `path` also saves them."""
        return self._scoring.ground_truth(path)

    def preprocessor(self) -> Preprocessor:
        """The test phase with this job's size, normalisation and classes, to save beside its model."""
        feed = self._feed
        request = pb.DeriveRequest(feed=feed.name, fingerprint=feed.fingerprint, choices=self._chosen)
        answer = self._cluster.ask(lambda stub, metadata: stub.ExportTestPhase(request, metadata=metadata))
        fields = {
            "version": VERSION,
            "task": self.task,
            "classes": self.classes,
            "background": self.background,
        }
        return Preprocessor(fields | json.loads(answer.json) | {"images": image_fields(self._finish)})

    @functools.cached_property
    def _listing(self) -> tuple[list[str], list[str]]:
        return self._cluster.list_samples()
