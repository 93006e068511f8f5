from augfeed_server.datasets import printable


class SetupError(Exception):
    """Settings that a feeder cannot start with. The message is one line that names the cause and the fix."""

    def __str__(self) -> str:
        return printable(super().__str__())
