"""Prepares the process, and runs the `augfeed` command."""

import os

from augfeed_server.system.allocator import collect_garbage_rarely


def main() -> None:
    # Libraries read these as they are imported. gRPC's log lines would only repeat ours, less clearly, and
    # OpenBLAS would start a thread for each CPU, which spins for a while and never gets any work.
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    collect_garbage_rarely()
    from augfeed_server import cli

    cli.main()


if __name__ == "__main__":
    main()
