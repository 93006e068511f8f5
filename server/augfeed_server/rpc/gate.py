"""Every gRPC call passes here, so that none can forget to ask for the token."""

import hmac
from collections.abc import Callable
from typing import Any, TypeAlias

import grpc
from grpc import StatusCode
from grpc_health.v1 import health

from augfeed_server.monitoring.health import FEEDER_SERVICE

Handler: TypeAlias = "grpc.RpcMethodHandler[Any, Any] | None"

_WAY_TO_GIVEN = "pass the content of the feeder's --token-file as token=, or give a command that --token-file"
_WAY_TO_MADE = (
    "the feeder made its own, which only an up-to-date client of the same user and machine finds. "
    "For others, start it with --token-file FILE and pass that file's content as token="
)


def holds_token(authorization: str, token: str) -> bool:
    return hmac.compare_digest(authorization.encode(errors="replace"), f"Bearer {token}".encode())


class Gate(grpc.ServerInterceptor):
    """Only health is open to all. The server starts before its feeds, which arrive later as `service`."""

    def __init__(self, token: str | None, *, is_made: bool) -> None:
        self._token, self._way_in = token, _WAY_TO_MADE if is_made else _WAY_TO_GIVEN
        self.service: grpc.GenericRpcHandler | None = None
        self.absence = "the feeder is still opening its feeds"  # what callers are told without a service

    def intercept_service(
        self,
        continuation: Callable[[grpc.HandlerCallDetails], Handler],
        handler_call_details: grpc.HandlerCallDetails,
    ) -> Handler:
        call = handler_call_details
        if call.method.startswith(f"/{health.SERVICE_NAME}/"):
            return continuation(call)
        given = str(dict(call.invocation_metadata).get("authorization", ""))
        if self._token is not None and not holds_token(given, self._token):
            # A trainer that was waiting may have looked for the token just before it was written.
            if self.service is None:
                return _refusal(
                    StatusCode.UNAVAILABLE, "the feeder is still opening its feeds, or has failed"
                )
            return _refusal(StatusCode.UNAUTHENTICATED, f"the token is missing or wrong: {self._way_in}")
        if not call.method.startswith(f"/{FEEDER_SERVICE}/"):
            return continuation(call)
        if (service := self.service) is None:
            return _refusal(StatusCode.UNAVAILABLE, self.absence)
        return service.service(call)


def _refusal(code: StatusCode, reason: str) -> Handler:
    # On the wire every call is a stream both ways, and this kind does not wait for a request.
    return grpc.stream_stream_rpc_method_handler(lambda _, context: context.abort(code, reason))
