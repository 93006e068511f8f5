from augfeed_server.system.text import printable


class OneLineError(Exception):
    def __str__(self) -> str:
        return printable(super().__str__())


class SetupError(OneLineError):
    """Settings or a request that a feeder cannot serve. The one line names the cause and the fix."""
