"""Makes what Compose needs before its feeder starts: a token, and generated scenes. Keeps what is there."""

import argparse
import secrets
from pathlib import Path

from augfeed_server.demo import scenes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("token_file", type=Path)
parser.add_argument("scenes", type=Path)
parser.add_argument("--count", type=int, default=256)
arguments = parser.parse_args()

arguments.token_file.touch(0o640)  # the group, for a trainer under another user
if not arguments.token_file.read_text():
    arguments.token_file.write_text(secrets.token_urlsafe(32) + "\n")
if len(list(arguments.scenes.glob("Annotations/*.xml"))) < arguments.count:
    scenes.write_detection(arguments.scenes, arguments.count)
