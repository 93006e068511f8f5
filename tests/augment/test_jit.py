import os
import subprocess
import sys

SCRIPT = """
from augfeed_augment.jit import exact

@exact
def double(value):
    return 2 * value

print(double(21))
"""


def test_kernels_compile_where_no_cache_can_be_written(tmp_path):
    # A file in a folder's place stops root too, which permissions would not.
    blocked = tmp_path / "__pycache__"
    blocked.touch()
    (tmp_path / "script.py").write_text(SCRIPT)
    caches = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(blocked))
    assert (
        subprocess.check_output([sys.executable, tmp_path / "script.py"], env=os.environ | caches) == b"42\n"
    )
