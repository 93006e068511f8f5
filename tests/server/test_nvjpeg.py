"""Our declarations of nvJPEG, against the header and the library of NVIDIA's wheel."""

import ctypes
import importlib.metadata
import os
import re
import subprocess
import sys

import pytest

from augfeed_server.sources import nvjpeg

C_TYPES = {"unsigned int": ctypes.c_uint, "size_t": ctypes.c_size_t, "int": ctypes.c_int}
LOADS_IT = """
from augfeed_server.sources.nvjpeg import load_library
print(load_library()._name)
"""


def from_the_wheel(pattern):
    for wheel in importlib.metadata.distributions():
        if re.fullmatch(r"nvidia.nvjpeg(.cu\d+)?", wheel.name):
            return next(file.locate() for file in wheel.files if file.match(pattern))
    pytest.skip("nvJPEG is not from a wheel")


@pytest.fixture
def header(cuda):
    return re.sub(r"//.*|/\*[\s\S]*?\*/", "", from_the_wheel("nvjpeg.h").read_text())


def test_the_parameters_are_the_headers(header):
    enums = re.findall(r"typedef enum[^{]*{[^}]*}\s*(\w+);", header)
    pointers = [*re.findall(r"typedef struct \w+\s*\*\s*(\w+);", header), "cudaStream_t"]
    known = C_TYPES | dict.fromkeys(enums, ctypes.c_int) | dict.fromkeys(pointers, ctypes.c_void_p)
    for name, ours in nvjpeg.FUNCTIONS.items():
        (parameters,) = re.findall(rf"nvjpegStatus_t NVJPEGAPI {name}\(([^)]*)\)", header)
        theirs = [
            ctypes.c_void_p if "*" in each else known[" ".join(each.split()[:-1])]
            for each in parameters.split(",")
        ]
        assert ours == theirs, name


def test_the_constants_are_the_headers(header):
    found = re.findall(r"NVJPEG_(\w+)[ =]+(\d+)(?:<<(\d+))?", header)
    theirs = {name: int(value) << int(shift or 0) for name, value, shift in found}
    ours = {name: value for name, value in vars(nvjpeg).items() if type(value) is int and name[0] != "_"}
    assert len(ours) > 1
    assert ours == {name: theirs[name] for name in ours}


def test_an_image_has_the_headers_layout(header):
    (fields,) = re.findall(r"{([^{}]*)}\s*nvjpegImage_t;", header)
    assert "".join(fields.split()) == (
        "unsignedchar*channel[NVJPEG_MAX_COMPONENT];size_tpitch[NVJPEG_MAX_COMPONENT];"
    )

    class Image(ctypes.Structure):
        _fields_ = [("channel", ctypes.c_void_p * 4), ("pitch", ctypes.c_size_t * 4)]

    offsets = [nvjpeg.IMAGE.fields[name][1] for name in ("channel", "pitch")]
    assert (*offsets, nvjpeg.IMAGE.itemsize) == (
        Image.channel.offset,
        Image.pitch.offset,
        ctypes.sizeof(Image),
    )


def test_the_real_library_loads_and_has_every_function(cuda):
    library, env = from_the_wheel("libnvjpeg.so.*"), os.environ | {"CUDA_ON_CPU": "0"}
    assert library.samefile(
        subprocess.check_output([sys.executable, "-c", LOADS_IT], env=env, text=True).strip()
    )
