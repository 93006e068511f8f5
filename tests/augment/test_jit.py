import os
import subprocess
import sys

import pytest

# Prints a result, and whether the kernel came from the cache.
SCRIPT = """
import sys
import numpy
numpy.__version__ += "".join(sys.argv[1:])
from augfeed_augment.cpu.jit import kernel

@kernel
def double(value):
    return 2 * value

print(double(21), "loaded" if double.stats.cache_hits else "compiled")
"""


@pytest.fixture
def start(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)

    def start(*arguments, cache=tmp_path / "cache"):
        caches = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(cache))
        command = [sys.executable, tmp_path / "script.py", *arguments]
        return subprocess.check_output(command, env=os.environ | caches, text=True).strip()

    return start


def test_kernels_compile_where_no_cache_can_be_written(start, tmp_path):
    # A file in a folder's place stops root too, which permissions would not.
    (blocked := tmp_path / "blocked").touch()
    assert start(cache=blocked) == "42 compiled"


def test_a_damaged_or_foreign_cache_is_compiled_again(start, tmp_path):
    assert start() == "42 compiled"
    (index,), (code,) = tmp_path.rglob("*.nbi"), tmp_path.rglob("*.nbc")
    index.write_bytes(b"")
    assert start() == "42 compiled"
    # Within the machine code, where the file still unpickles.
    code.write_bytes(code.read_bytes().replace(b"\x7fELF", bytes(4)))
    assert start() == "42 compiled"
    assert start() == "42 loaded"
    assert start("+other") == "42 compiled"
