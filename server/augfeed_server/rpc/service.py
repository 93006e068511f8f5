"""The gRPC service of feeder.proto. Calls reach it through the gate, which has checked their token."""

import contextlib
import hashlib
import secrets
import threading
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

import grpc
from grpc import ServicerContext, StatusCode

from augfeed_augment.gpu import DeviceError
from augfeed_protos import wire
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_server.datasets.truth.digest import truth_of
from augfeed_server.engine.lane import Lane
from augfeed_server.engine.memory.arena import Arena
from augfeed_server.engine.memory.gpu_arenas import GpuArenas
from augfeed_server.engine.queue import PrefetchQueue, QueueFullError
from augfeed_server.feeds.feed import Feed
from augfeed_server.feeds.registry import ForbiddenError, NoSuchFeedError, Registry, TooManyFeedsError
from augfeed_server.monitoring.metrics import Metrics
from augfeed_server.rpc.requests import check_open
from augfeed_server.rpc.stream import RefusalError, Stream
from augfeed_server.scoring.export import export_arrays, export_coco
from augfeed_server.sources.errors import PendingError, UnavailableError
from augfeed_server.system.errors import SetupError

_PAGE = 4096
_NO_TRUTH = hashlib.sha256().hexdigest()
_OPEN_SECONDS = 10  # a call that says nothing must not keep its thread
_MOST_REASON_LENGTH = 1000  # a status travels in a header, whose size is limited
_CODES: dict[type[Exception], StatusCode] = {
    NoSuchFeedError: StatusCode.NOT_FOUND,
    ForbiddenError: StatusCode.PERMISSION_DENIED,
    TooManyFeedsError: StatusCode.RESOURCE_EXHAUSTED,
    SetupError: StatusCode.INVALID_ARGUMENT,
    DeviceError: StatusCode.UNAVAILABLE,
    PendingError: StatusCode.UNAVAILABLE,
    UnavailableError: StatusCode.DATA_LOSS,
}

_OfAFeed = (
    pb.Open
    | pb.DeriveRequest
    | pb.DigestTruthRequest
    | pb.ListSamplesRequest
    | pb.ExportCocoRequest
    | pb.ExplainRequest
)


class FeederService:
    def __init__(
        self,
        registry: Registry,
        reload: Callable[[], pb.ReloadResponse],
        queue: PrefetchQueue,
        arena: Arena,
        gpu_arenas: GpuArenas,
        metrics: Metrics,
    ) -> None:
        self._registry, self._reload_config = registry, reload
        self._queue, self._arena, self._gpu_arenas, self._metrics = queue, arena, gpu_arenas, metrics
        self._instance = secrets.token_hex(8)

    def handler(self) -> grpc.GenericRpcHandler:
        # Not the generated registration, since Stream serialises its own responses.
        calls: dict[str, grpc.RpcMethodHandler[Any, Any]] = {
            "Describe": grpc.unary_unary_rpc_method_handler(
                self._describe, pb.DescribeRequest.FromString, pb.DescribeResponse.SerializeToString
            ),
            "ListSamples": grpc.unary_stream_rpc_method_handler(
                self._list_samples, pb.ListSamplesRequest.FromString, pb.ListSamplesResponse.SerializeToString
            ),
            "ExportCoco": grpc.unary_stream_rpc_method_handler(
                self._export_coco, pb.ExportCocoRequest.FromString, pb.ExportCocoResponse.SerializeToString
            ),
            "Stream": grpc.stream_stream_rpc_method_handler(self._stream, pb.StreamRequest.FromString),
            "Derive": grpc.unary_unary_rpc_method_handler(
                self._derive, pb.DeriveRequest.FromString, pb.DeriveResponse.SerializeToString
            ),
            "DigestTruth": grpc.unary_unary_rpc_method_handler(
                self._digest_truth, pb.DigestTruthRequest.FromString, pb.DigestTruthResponse.SerializeToString
            ),
            "Explain": grpc.unary_unary_rpc_method_handler(
                self._explain, pb.ExplainRequest.FromString, pb.ExplainResponse.SerializeToString
            ),
            "ExportTestPhase": grpc.unary_unary_rpc_method_handler(
                self._export_test_phase,
                pb.DeriveRequest.FromString,
                pb.ExportTestPhaseResponse.SerializeToString,
            ),
            "Reload": grpc.unary_unary_rpc_method_handler(
                self._reload, pb.ReloadRequest.FromString, pb.ReloadResponse.SerializeToString
            ),
            "GetMetrics": grpc.unary_unary_rpc_method_handler(
                lambda *_: pb.GetMetricsResponse(text=self._metrics.text().decode()),
                pb.GetMetricsRequest.FromString,
                pb.GetMetricsResponse.SerializeToString,
            ),
        }
        return grpc.method_handlers_generic_handler(pb.DESCRIPTOR.services_by_name["Feeder"].full_name, calls)

    def _describe(self, _: pb.DescribeRequest, context: ServicerContext) -> pb.DescribeResponse:
        feeds = [each.feed.description for each in self._registry.configured.values()]
        return pb.DescribeResponse(
            feeds=feeds,
            shared_memory=self._arena.description,
            instance=self._instance,
            gpus=self._gpu_arenas.offers,
            minor_version=wire.MINOR_VERSION,
        )

    def _derive(self, request: pb.DeriveRequest, context: ServicerContext) -> pb.DeriveResponse:
        with self._using(request, context) as (_, description):
            return pb.DeriveResponse(feed=description)

    def _digest_truth(
        self, request: pb.DigestTruthRequest, context: ServicerContext
    ) -> pb.DigestTruthResponse:
        with self._using(request, context) as (feed, _):
            _require_same(request, feed, context)
            if (truth := truth_of(feed.dataset)) is None:
                return pb.DigestTruthResponse(digest=_NO_TRUTH)
            try:
                return pb.DigestTruthResponse(digest=truth.digest(read=not request.without_reading))
            except OSError as error:
                _refuse(context, StatusCode.UNAVAILABLE, f"feed {feed.name} cannot read its truth: {error}")

    def _explain(self, request: pb.ExplainRequest, context: ServicerContext) -> pb.ExplainResponse:
        with self._using(request, context) as (feed, _), _refusing(context):
            _require_same(request, feed, context)
            return pb.ExplainResponse(text=self._registry.explain(feed, request))

    def _export_test_phase(
        self, request: pb.DeriveRequest, context: ServicerContext
    ) -> pb.ExportTestPhaseResponse:
        with self._using(request, context) as (feed, _), _refusing(context):
            _require_same(request, feed, context)
            return pb.ExportTestPhaseResponse(json=self._registry.test_phase(feed, request.choices))

    def _reload(self, _: pb.ReloadRequest, context: ServicerContext) -> pb.ReloadResponse:
        try:
            return self._reload_config()
        except SetupError as error:
            _refuse(context, StatusCode.FAILED_PRECONDITION, str(error))

    def _list_samples(
        self, request: pb.ListSamplesRequest, context: ServicerContext
    ) -> Iterator[pb.ListSamplesResponse]:
        with self._using(request, context) as (feed, _):
            dataset = feed.dataset
        for start in range(0, len(dataset.sizes), _PAGE):
            page = slice(start, start + _PAGE)
            yield pb.ListSamplesResponse(names=dataset.names[page], source_ids=dataset.source_ids[page])

    def _export_coco(
        self, request: pb.ExportCocoRequest, context: ServicerContext
    ) -> Iterator[pb.ExportCocoResponse]:
        with self._using(request, context) as (feed, _):
            _require_same(request, feed, context)
        if (task := feed.dataset.task) != "detection":
            reason = f"COCO's form is for detection, but {feed.name} is a {task} feed"
            _refuse(context, StatusCode.INVALID_ARGUMENT, reason)
        whole = not request.without_annotations
        for piece in export_arrays(feed) if request.as_arrays else export_coco(feed, with_annotations=whole):
            yield pb.ExportCocoResponse(json=piece)

    def _stream(self, requests: Iterator[pb.StreamRequest], context: ServicerContext) -> Iterator[bytes]:
        request = _read_open(requests, context)
        with self._using(request, context) as (feed, _):
            lane = self._admit(request, feed, context)
            is_replaced = self._registry.replacement_check(feed)
            stream = Stream(lane, self._queue, self._arena, self._gpu_arenas, self._metrics, is_replaced)
            try:
                with contextlib.closing(stream.messages(requests)) as messages:
                    yield from messages
            except RefusalError as refusal:
                _refuse(context, refusal.code, refusal.reason)

    def _admit(self, request: pb.Open, feed: Feed, context: ServicerContext) -> Lane:
        _require_same(request, feed, context)
        if request.shared_memory not in (b"", self._arena.description.signature):
            _refuse(context, StatusCode.UNAVAILABLE, "that shared memory is another feeder's")
        if request.HasField("gpu") and not (
            request.shared_memory and request.gpu < len(self._gpu_arenas.gpus)
        ):
            _refuse(
                context,
                StatusCode.INVALID_ARGUMENT,
                "gpu needs shared_memory, and must be one of the feeder's",
            )
        try:
            check_open(request, feed)
            return self._queue.admit(request, feed, shared=bool(request.shared_memory))
        except SetupError as error:
            _refuse(context, StatusCode.INVALID_ARGUMENT, f"feed {feed.name}: {error}")
        except QueueFullError as error:
            _refuse(context, StatusCode.RESOURCE_EXHAUSTED, str(error))

    @contextlib.contextmanager
    def _using(self, request: _OfAFeed, context: ServicerContext) -> Iterator[tuple[Feed, pb.Feed]]:
        revision = getattr(request, "revision", "")
        with contextlib.ExitStack() as stack:
            with _refusing(context):
                found = stack.enter_context(
                    self._registry.using(request.feed, request.choices, request.fingerprint, revision)
                )
            yield found


@contextlib.contextmanager
def _refusing(context: ServicerContext) -> Iterator[None]:
    try:
        yield
    except tuple(_CODES) as error:
        _refuse(context, next(code for kind, code in _CODES.items() if isinstance(error, kind)), str(error))


def _require_same(request: _OfAFeed, feed: Feed, context: ServicerContext) -> None:
    if request.fingerprint not in ("", fingerprint := feed.description.fingerprint):
        reason = f"the fingerprint of feed {feed.name} is now {fingerprint}"
        _refuse(context, StatusCode.FAILED_PRECONDITION, reason)
    if getattr(request, "revision", "") not in ("", feed.description.revision):
        _refuse(context, StatusCode.ABORTED, f"the files of feed {feed.name} are no longer the same")


def _read_open(requests: Iterator[pb.StreamRequest], context: ServicerContext) -> pb.Open:
    timer = threading.Timer(_OPEN_SECONDS, context.cancel)
    timer.start()
    try:
        request = next(requests, pb.StreamRequest())
    finally:
        timer.cancel()
    if not request.HasField("open"):
        _refuse(context, StatusCode.INVALID_ARGUMENT, "a stream starts with Open")
    return request.open


def _refuse(context: ServicerContext, code: StatusCode, reason: str) -> NoReturn:
    context.abort(
        code, reason.encode(errors="backslashreplace")[:_MOST_REASON_LENGTH].decode(errors="ignore")
    )
