"""The Loader: epochs of batches from a feeder."""

import logging
import os
import secrets
import socket
import weakref
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NoReturn, Self

from numpy.typing import ArrayLike, DTypeLike

from augfeed import choices, forking, options, security, state
from augfeed.adapters import coco
from augfeed.batch import Batch
from augfeed.batches.buffers import HostBuffers
from augfeed.batches.finishing import choose_finish
from augfeed.batches.partial_batch import Form
from augfeed.batches.tensors import Tensors
from augfeed.classes import Classes
from augfeed.epochs import Epochs
from augfeed.errors import FeedError, OptionError
from augfeed.feed_info import FeedInfo
from augfeed.fields import Fields, by_key, require_free_keys
from augfeed.replicas.cluster import Cluster
from augfeed.replicas.discovery import Directory
from augfeed.stream.assembly import Delivery
from augfeed.stream.receiver import Receiver
from augfeed.transport.cuda_buffers import CudaBuffers
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb

log = logging.getLogger("augfeed")

_WINDOW = 2  # batches that wait in this process, so that receiving overlaps the training step
_TRANSPORTS = ("auto", "grpc", "shm", "cuda")
_IN_PARTS = (
    "feed %s: each of %d ranks gets a part of the test samples. Score what all of them get, without the "
    "repeats that `filler` marks, or give rank=0, world_size=1 for all samples"
)
# The options that a validation takes from its training job as they were given.
_INHERITED = (
    *("trainer", "max_boxes", "batch_size", "dtype", "channels", "mean", "std"),
    *("transport", "gpu", "connections", "token", "tls", "timeout"),
)


class Loader(FeedInfo, Epochs):
    """Each loop over it is one epoch. Use it from one thread at a time.

    Args:
        address: "HOST:PORT" or "unix:PATH", or a list of them. The work is spread over all feeders there.
        feed: required if the feeder has several.
        trainer: this job's name in the feeder's metrics; by default, host and process id.
        recipe: a preset's name, or a dict in the form of a recipe's YAML, in place of the feed's.
        override: changes to the recipe, such as {"size": 512, "zoom_out.p": 0}.
        phase: "train" or "test", in place of the feed's. Without a subset, "test" serves the dataset's
            validation split if it has one.
        subset: ":10%", "10%:", "not 20%:40%", ":16", or a list of sample names.
        epochs: the length of the run, from whose end a recipe's negative epochs count.
        classes: the class names in a model's order, or a mapping from labels to names such as `id2label`.
        background: False numbers the classes from 0. By default label 0 is the background, unless
            `classes` maps it to a class.
        balance: repeat images of the classes that are in less than this share of the images.
        masks, keypoints, oriented_boxes: also get each box's. They need a step recipe, and a dataset that has
            them.
        labels: the kinds of label to get beside boxes, by name. ["masks"] is the same as `masks=True`.
        fields: numeric fields of each box's annotation, such as ["track_id"]. A dict maps keys to fields.
        max_boxes: give each sample this many rows of boxes. Boxes past that are dropped, and counted.
        batch_size, shuffle: by default, the recipe's.
        seed: jobs with the same seed get the same samples, and share the work.
        drop_last: leave out an epoch's last step if it is not full.
        rank, world_size: for a training feed, by default RANK and WORLD_SIZE.
        transport: "grpc", "shm", "auto" for shared memory where it is possible, or "cuda" for CuPy
            arrays from a feeder on the same GPU.
        gpu: for "cuda", this process's number of that GPU; by default its current one.
        dtype: of images: "float32", "float16", or "uint8" for pixels that are not normalised.
        channels: "bgr" or "rgb"; by default, the recipe's.
        mean, std: in `channels` order. With either, images are (pixel in 0..1 - mean) / std.
        with_plans: also get what was drawn for each sample.
        token, tls: `tls` is True, the path of a CA certificate, or an `augfeed.Tls`.
        timeout: seconds to keep trying for a feeder or a batch, before an error.
        connections: how many carry batches over gRPC; by default as the CPUs and the batch size allow.
    """

    def __init__(
        self,
        address: str | Sequence[str],
        *,
        feed: str | None = None,
        trainer: str | None = None,
        recipe: str | Mapping[str, Any] | None = None,
        override: Mapping[str, Any] | None = None,
        phase: str | None = None,
        subset: str | Iterable[str] | None = None,
        epochs: int | None = None,
        classes: Classes | None = None,
        background: bool | None = None,
        balance: float | None = None,
        masks: bool = False,
        keypoints: bool = False,
        oriented_boxes: bool = False,
        labels: Iterable[str] | None = None,
        fields: Fields | None = None,
        max_boxes: int | None = None,
        batch_size: int | None = None,
        seed: int = 0,
        shuffle: bool | None = None,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | None = None,
        transport: str = "auto",
        dtype: DTypeLike = "float32",
        channels: str | None = None,
        mean: ArrayLike | None = None,
        std: ArrayLike | None = None,
        with_plans: bool = False,
        token: str | None = None,
        tls: security.TlsOption = None,
        timeout: float = 300,
        connections: int | None = None,
        gpu: int | None = None,
        _validates: "Loader | None" = None,
    ) -> None:
        self._inherited = {name: value for name, value in locals().items() if name in _INHERITED}
        forking.require_unforked()
        if transport not in _TRANSPORTS:
            raise OptionError(f"transport is {transport!r}; use one of {', '.join(_TRANSPORTS)}")
        if not (isinstance(timeout, int | float) and timeout >= 0):
            raise OptionError(f"timeout is {timeout!r}; give seconds, or math.inf")
        cuda = (
            CudaBuffers(None if gpu is None else options.whole("gpu", gpu, 0, 1023))
            if transport == "cuda"
            else None
        )
        self.seed = options.whole("seed", seed, 0, 2**64 - 1)
        if connections is not None:
            connections = options.whole("connections", connections, 1, wire.MOST_LANES)
        self.address = address
        addresses = [address] if isinstance(address, str) or not isinstance(address, Sequence) else address
        directory = Directory(addresses, security.credentials(tls), security.metadata(token))
        self._fields = by_key(fields)
        chosen = choices.choose(
            recipe=recipe,
            override=override,
            phase=phase,
            subset=subset,
            masks=masks,
            keypoints=keypoints,
            oriented_boxes=oriented_boxes,
            labels=labels,
            fields=self._fields.values(),
            epochs=epochs,
            classes=classes,
            background=background,
            balance=balance,
        )
        if _validates is not None:
            chosen = choices.validating(chosen, _validates._chosen, _validates._feed.name)
        self._chosen = chosen
        self._cluster = cluster = Cluster(directory, feed, timeout, chosen)
        described = cluster.feed
        self._feed = described
        self._close = weakref.finalize(self, cluster.close)
        self._scoring = coco.Scoring(cluster, chosen)
        try:
            require_free_keys(self._fields, described)
            self.batch_size = (
                described.batch_size if batch_size is None else options.whole("batch_size", batch_size, 1)
            )
            self.shuffle = described.shuffle if shuffle is None else bool(shuffle)
            self.drop_last = bool(drop_last)
            self.rank, self.world_size = options.ranks(
                rank, world_size, self._ambient_ranks(), training=described.training
            )
            tensors = Tensors(described, self._fields)
            finish, (self.channels, self.mean, self.std) = choose_finish(
                described.pixels, dtype, channels, mean, std, scales_first=tensors.of_steps
            )
            self._finish = finish
            form = Form(tensors, finish, options.max_boxes(max_boxes, self.task))
            job = pb.Open(
                feed=described.name,
                fingerprint=described.fingerprint,
                trainer=f"{socket.gethostname()}-{os.getpid()}"
                if trainer is None
                else str(trainer).encode(errors="backslashreplace").decode(),
                seed=self.seed,
                shuffle=self.shuffle,
                batch_size=self.batch_size,
                rank=self.rank,
                world_size=self.world_size,
                drop_last=self.drop_last,
                short_last=not described.training,
                window=_WINDOW,
                in_bulk=True,
                with_plans=bool(with_plans),
                half_precision=finish.dtype == "float16"
                and described.pixels.normalised
                and not finish.changes_values,
                choices=chosen if chosen.ByteSize() else None,
                has_smallest_dtype=finish.dtype.itemsize
                <= (1 if described.pixels.type == pb.DATA_TYPE_UINT8 else 2),
                knows_roles=True,
                knows_ratio=True,
                mask_spans=cuda is not None,
                job=secrets.token_hex(8),
            )
            step_size = self.batch_size * self.world_size if described.draws_per_step else None
            self._identity = state.Identity(
                described.fingerprint, self.seed, self.shuffle, choices.recorded(chosen), step_size
            )
            Epochs.__init__(self)
            lanes = connections or options.default_connections(self.batch_size)
            delivery = cuda or self._through_host()
            self._receiver = Receiver(
                cluster, job, form, transport=transport, delivery=delivery, connections=lanes, timeout=timeout
            )
            self._close = weakref.finalize(self, self._receiver.close)
            self._receiver.start(self._cursor)
        except BaseException:  # its traceback keeps this Loader alive, and so any private feeder
            self.close()
            raise
        # In a test feed, every process is rank 0 of its own.
        if self.rank == 0 and (rank == 0 or self._ambient_ranks().get("RANK", "0") == "0"):
            for problem in self.problems:
                log.warning("feed %s: %s", described.name, problem.message)
            if not described.training and self.world_size > 1:
                log.warning(_IN_PARTS, described.name, self.world_size)

    def validation(self, **options: Any) -> Self:
        """A Loader for the test phase, on the validation split or else on what this job's subset leaves out.

        It has this job's size, normalisation, classes, kinds of label, ranks and connection. `options` are a
        Loader's, and take their place; a `subset` chooses among the held-out samples.
        """
        if not self._feed.training:
            raise OptionError("this Loader is in the test phase already: call validation() on training's")
        inherited: dict[str, Any] = self._inherited | {"feed": self._feed.name, "phase": "test"}
        inherited |= {name: getattr(self._chosen, name) for name in ("masks", "keypoints", "labels")}
        inherited["fields"] = self._fields
        if options.keys().isdisjoint({"rank", "world_size"}):
            inherited |= {"rank": self.rank, "world_size": self.world_size}
        if "classes" not in options:
            inherited["background"] = self.background
        if self._chosen.classes and "classes" not in options:
            inherited["classes"] = dict(enumerate(self._chosen.classes))
        other = type(self)(self.address, **inherited | options, _validates=self)
        # Only another feed, which has a recipe of its own, can differ unasked.
        if options.keys().isdisjoint({"recipe", "override"}) and other._feed.pixels != self._feed.pixels:
            other.close()
            raise OptionError(f"feed {other._feed.name} normalises in another way: give it training's recipe")
        return other

    def explain(self, batch: Batch, row: int) -> str:
        """Says which files that sample of one of this Loader's batches came from, and what each step drew."""
        if not isinstance(batch, Batch) or batch.step is None or batch.data_id != self._scoring.data_id:
            raise OptionError(
                "explain takes a batch that this Loader gave; a FeedDataset has its own explain"
            )
        (epoch, start), rows, feed = batch.step, len(batch.labels_on_host["ids"]), self._feed
        position = (start + self.rank * rows + options.whole("row", row, 0, rows - 1)) % feed.samples
        request = pb.ExplainRequest(
            feed=feed.name,
            fingerprint=feed.fingerprint,
            choices=self._chosen,
            seed=self.seed,
            shuffle=self.shuffle,
            at=pb.Cursor(epoch=epoch, position=position),
            step_start=start,
            step_size=self.batch_size * self.world_size,
        )
        return self._cluster.ask(lambda stub, metadata: stub.Explain(request, metadata=metadata)).text

    @property
    def transport(self) -> str:
        """The one in use."""
        return self._receiver.transport

    def close(self) -> None:
        self._close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> NoReturn:
        raise FeedError(f"a Loader cannot be copied or pickled. Save its state_dict(); and {forking.ADVICE}")

    def _ambient_ranks(self) -> Mapping[str, str]:
        return os.environ

    def _through_host(self) -> Delivery:
        return HostBuffers()
