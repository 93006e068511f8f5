"""`augfeed reload`: has running feeders read their config again."""

from typing import Annotated

import grpc
import typer

from augfeed import security
from augfeed.errors import from_status
from augfeed.replicas.discovery import Directory, Endpoint
from augfeed_protos.v1 import feeder_pb2 as pb
from augfeed_protos.v1.feeder_pb2_grpc import FeederStub
from augfeed_server.commands import connecting
from augfeed_server.commands.hosting import summarise_reload
from augfeed_server.system.errors import SetupError
from augfeed_server.system.text import printable

_ANSWER_SECONDS = 5


def reload(
    addresses: Annotated[
        list[str],
        typer.Argument(metavar="ADDRESS...", help="A feeder's gRPC address. A name may stand for several."),
    ],
    token_file: connecting.TokenFile = None,
    tls: connecting.UseTls = False,
    tls_ca: connecting.TlsCa = None,
    tls_cert: connecting.TlsCert = None,
    tls_key: connecting.TlsKey = None,
) -> None:
    """Have a feeder read its config, recipes and datasets again. Running jobs keep their feeds."""
    token, trust = connecting.credentials(token_file, tls, tls_ca, tls_cert, tls_key)
    directory = Directory(addresses, security.credentials(trust), security.metadata(token))
    replicas, errors = directory.find(_ANSWER_SECONDS)
    failures = [*map(str, errors)]
    for endpoint in (replica.endpoint for replica in replicas):
        try:
            print(printable(f"{endpoint.address}: {summarise_reload(_reload(endpoint))}"))
        except SetupError as error:
            failures.append(str(error))
    if failures:
        raise SetupError("; ".join(failures))


def _reload(endpoint: Endpoint) -> pb.ReloadResponse:
    with endpoint.channel() as channel:
        try:  # with no deadline, since a new dataset has to be indexed
            return FeederStub(channel).Reload(pb.ReloadRequest(), metadata=endpoint.metadata)
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.FAILED_PRECONDITION:
                raise SetupError(f"{endpoint.address}: {error.details()}") from None
            raise SetupError(str(from_status(endpoint.address, error))) from None
