"""The script that makes the manual's pictures still runs."""

import subprocess
import sys

from tests.docs.snippets import ROOT


def test_it_makes_each_picture_of_a_recipe(tmp_path):
    subprocess.run([sys.executable, ROOT / "docs/make_pictures.py", tmp_path], check=True)
    kept = (file.name for file in (ROOT / "docs/pictures").glob("*.jpg"))
    assert {file.name for file in tmp_path.iterdir()} == {
        name for name in kept if name.startswith(("ssd", "dispnet", "steps"))
    }
