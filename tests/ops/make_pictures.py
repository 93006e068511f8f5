"""Redraws the pictures of docs/monitoring.md. It needs tmux.

.venv-ops/bin/python -m tests.ops.make_pictures [FOLDER]
"""

import base64
import contextlib
import io
import sys
import tempfile
import time
from pathlib import Path

from rich.console import Console
from rich.terminal_theme import MONOKAI
from rich.text import Text

from augfeed_server.demo import scenes
from benchmarks.short import sized
from tests.feeders import feed, write_yaml
from tests.harness import AUGFEED, FeederProcess
from tests.ops.browser import chromium
from tests.ops.helpers import DOCKER, output
from tests.server.monitoring.helpers import training

PICTURES = Path(sys.argv[1]) if sys.argv[1:] else DOCKER.parent / "docs/pictures"
COLUMNS = 96
TERMINAL = """<meta charset="utf-8"><pre style="display: inline-block; padding: 12px;
background: {background}; color: {foreground}; font: 15px 'DejaVu Sans Mono', monospace">{code}</pre>"""


def as_html(screen):
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text.from_ansi(screen.rstrip()))
    return console.export_html(theme=MONOKAI, code_format=TERMINAL, inline_styles=True)


with contextlib.ExitStack() as stack:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    scenes.write_detection(folder / "voc", sized(256, 8))
    scenes.write_stereo(folder / "stereo", sized(8, 1))
    feeds = {"shapes": feed("ssd300", "voc"), "scenes": feed("dispnet", "stereo")}
    config = write_yaml(folder / "feeds.yaml", {"feeds": feeds})
    limits = ("--workers", 1, "--cache", "48M", "--queue-memory", "640M")
    feeder = stack.enter_context(FeederProcess("--config", config, *limits))
    browser, tmux = stack.enter_context(chromium()), ("tmux", "-u", "-S", folder / "tmux")
    output(*tmux, "new-session", "-d", "-x", COLUMNS, "-y", 24, *AUGFEED, "top", feeder.address)
    stack.callback(output, *tmux, "kill-session")
    browser.get(feeder.page_url)
    stack.enter_context(training(feeder.address, 0.3, feed="shapes", trainer="trainer-1"))
    stack.enter_context(training(feeder.address, 1, feed="scenes", trainer="stereo-net", transport="grpc"))
    time.sleep(sized(40, 0))
    stack.enter_context(training(feeder.address, 0.015, feed="shapes", trainer="trainer-2", seed=1))
    time.sleep(sized(25, 3))

    screen = output(*tmux, "capture-pane", "-e", "-p")
    height = browser.execute_script("return document.body.scrollHeight")
    clip = {"x": 0, "y": 0, "width": 1200, "height": height, "scale": 1}
    shot = {"format": "jpeg", "quality": 88, "clip": clip, "captureBeyondViewport": True}
    jpeg = browser.execute_cdp_cmd("Page.captureScreenshot", shot)["data"]
    (PICTURES / "status-page.jpg").write_bytes(base64.b64decode(jpeg))
    (folder / "top.html").write_text(as_html(screen))
    browser.get((folder / "top.html").as_uri())
    browser.find_element("tag name", "pre").screenshot(str(PICTURES / "top.png"))
