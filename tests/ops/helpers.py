import subprocess
from pathlib import Path

DOCKER = Path(__file__).parents[2] / "docker"


def output(*command, **keywords):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True, timeout=300, **keywords)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout
