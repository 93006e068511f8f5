import platform
import subprocess
import sys

import pytest

# Prints the pages that are faulted in when 100 MB of files are read, freed and read again.
READS_TWICE = """
import resource, sys
from augfeed_server.system import allocator
allocator.usable_cpus = lambda: int(sys.argv[1])
allocator.keep_freed_memory()
for _ in range(2):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    files = [b"x" * 2_000_000 for _ in range(50)]
    del files
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is tuned")
@pytest.mark.parametrize("cpus", [2, 104])
def test_freed_files_keep_their_pages_on_a_machine_of_any_size(cpus):
    assert int(subprocess.check_output([sys.executable, "-c", READS_TWICE, str(cpus)])) < 1000
