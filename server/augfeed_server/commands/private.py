"""`augfeed private`: a feeder that lives as long as its standard input is open. `PrivateFeeder` starts it.

The first line of that input is JSON: an object of `serve`'s options, or a list of its arguments. All output
is the log, as JSON lines.
"""

import contextlib
import difflib
import json
import logging
import os
import signal
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import typer
import typer.main

from augfeed_augment.recipes import RecipeError
from augfeed_server.commands.serve import serve
from augfeed_server.datasets import DatasetError
from augfeed_server.system.errors import SetupError
from augfeed_server.system.logs import log_to_stderr

log = logging.getLogger(__name__)

# Only its own user can reach the socket, so nothing else guards it.
_FIXED = ("listen", "token_file", "tls_cert", "tls_key", "tls_ca", "insecure", "shm_group", "log_format")
_LONGEST_FOLDER = 70  # a socket's whole path has at most 107 bytes
_STOP_SECONDS = 30
_WRONG_OPTION = 2  # the exit status


def private() -> None:
    """Serve the process that started this one."""
    log_to_stderr(as_json=True)
    request = json.loads(sys.stdin.buffer.readline())
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    threading.Thread(target=_end_with_input, name="parent", daemon=True).start()
    app = typer.Typer(add_completion=False)
    app.command()(serve)
    command = typer.main.get_command(app)
    try:
        if isinstance(request, list):
            _serve(command, request)
        else:
            with _private_folder() as folder:
                _serve(command, _on_a_socket(command, {"metrics": "off"} | request, folder))
    except (SetupError, DatasetError, RecipeError) as error:
        log.error("%s", error)
        sys.exit(_WRONG_OPTION)


def _serve(command: Any, arguments: list[str]) -> None:
    try:
        context = command.make_context("serve", arguments)
    except typer.BadParameter as error:
        raise SetupError(error.format_message()) from None
    context.params["log_format"] = "json"
    command.invoke(context)


@contextlib.contextmanager
def _private_folder() -> Iterator[Path]:
    parent = None if len(tempfile.gettempdirb()) <= _LONGEST_FOLDER else "/tmp"
    with tempfile.TemporaryDirectory(prefix="augfeed-local-", dir=parent) as folder:
        log.info("private folder %s", folder)
        yield Path(folder)


def _on_a_socket(command: Any, options: dict[str, Any], folder: Path) -> list[str]:
    """The arguments that serve these options in that folder."""
    for name in _FIXED:
        os.environ.pop(f"AUGFEED_{name.upper()}", None)
    if isinstance(options.get("recipe"), dict):
        (folder / "recipe.yaml").write_text(json.dumps(options["recipe"]))
        options["recipe"] = folder / "recipe.yaml"
    flags = {each.opts[0].lstrip("-").replace("-", "_"): each for each in command.params}
    flags["options"] = flags.pop("option")
    dataset = options.pop("dataset", None)
    arguments = [f"--listen=unix:{folder}/socket"]
    for name, value in options.items():
        if name not in (known := sorted(flags.keys() - _FIXED)):
            near = "".join(f"; did you mean {each}?" for each in difflib.get_close_matches(name, known, 1))
            raise SetupError(f"{name} is no option of a Loader, nor one of {', '.join(known)}{near}")
        arguments += _arguments(flags[name], value)
    return arguments if dataset is None else [*arguments, "--", dataset]


def _arguments(flag: Any, value: Any) -> Iterator[str]:
    if value is None:
        return
    if flag.is_flag:
        yield from flag.opts[:1] if value else flag.secondary_opts[:1]
        return
    values = value if isinstance(value, list) else [value]
    if isinstance(value, dict):
        values = [
            f"{key}={str(each).lower() if isinstance(each, bool) else each}" for key, each in value.items()
        ]
    if not flag.multiple:
        if len(values) > 1 and (bad := [each for each in values if "," in str(each)]):
            raise SetupError(f"{bad[0]!r} has a comma, so give {flag.opts[0][2:]} as a file")
        values = [",".join(map(str, values))]
    yield from (f"{flag.opts[0]}={each}" for each in values)


def _end_with_input() -> None:
    """The pipe closes however the parent ends, and whichever of its threads started this process."""
    while os.read(sys.stdin.fileno(), 1024):
        pass
    signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGTERM)
    time.sleep(_STOP_SECONDS)
    os._exit(1)  # it is stuck, and nobody is left to kill it
