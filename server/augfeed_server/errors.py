class SetupError(Exception):
    """Settings that a feeder cannot start with. The message is one line that names the value and the fix."""
