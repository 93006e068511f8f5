"""Who may see the status page's tables and pictures: only those whom gRPC would give the feed."""

import ipaddress
from dataclasses import dataclass
from http import HTTPStatus

from augfeed_server.rpc.gate import holds_token
from augfeed_server.rpc.listening import Access, hosts_of

Refusal = tuple[HTTPStatus, str]


@dataclass(frozen=True)
class Viewers:
    """`arrived_at` is our own end of a request's connection."""

    access: Access
    token: str | None  # only under --insecure is there none
    listen: str

    def refusal_of_tables(self, authorization: str, arrived_at: str) -> Refusal | None:
        if self.access.insecure:
            return None
        # Asking for the token would have it sent across the network in the clear.
        if self.access.tls_cert and not ipaddress.ip_address(arrived_at).is_loopback:
            return HTTPStatus.FORBIDDEN, "This port has no TLS: open it as localhost, or use augfeed top."
        return self._without_token(authorization)

    def refusal_of_pictures(self, authorization: str, arrived_at: str) -> Refusal | None:
        if self.access.tls_cert:
            return HTTPStatus.FORBIDDEN, "The feeds need TLS, and this port has none."
        if self.token is None and not {arrived_at, "0.0.0.0", "::"} & hosts_of(self.listen):
            return HTTPStatus.FORBIDDEN, "The feeds are not served at this address."
        return self._without_token(authorization)

    def _without_token(self, authorization: str) -> Refusal | None:
        if self.token is None or holds_token(authorization, self.token):
            return None
        way = "the content of its --token-file" if self.access.token_file else "open the address in its log"
        return HTTPStatus.UNAUTHORIZED, f"This needs the feeder's token: {way}."
