"""The script that makes the pictures of the status page and of `top` still runs."""

import os
import subprocess
import sys

from PIL import Image


def test_it_makes_both_pictures(tmp_path):
    command = [sys.executable, "-m", "tests.ops.make_pictures", tmp_path]
    subprocess.run(command, env=os.environ | {"BENCHMARKS_SHORT": "1"}, check=True, timeout=300)
    assert Image.open(tmp_path / "status-page.jpg").width == 1200
    assert Image.open(tmp_path / "top.png").getbbox()
