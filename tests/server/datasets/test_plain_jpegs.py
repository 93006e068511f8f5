import io

import pytest
from PIL import Image

from augfeed_server.datasets.decode.headers import FormatError, probe_stream


def jpeg(mode="RGB", size=(120, 80), **options):
    Image.new(mode, size).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def is_plain(file):
    try:
        return probe_stream(io.BytesIO(file), len(file)).header.plain_jpeg
    except FormatError:
        return False


@pytest.mark.parametrize("kind", ["4:4:4", "4:2:2", "4:2:0"])
def test_what_every_hardware_decoder_takes_is_plain(kind):
    assert is_plain(jpeg(subsampling=kind))


def test_no_other_file_is():
    others = [jpeg(progressive=True), jpeg("L"), jpeg("CMYK"), jpeg(keep_rgb=True), jpeg(size=(120, 20))]
    cut = [jpeg()[:length] + end for length in range(0, 600, 7) for end in (b"", b"\xff\xd9")]
    assert not any(map(is_plain, [*others, *cut, b"\x89PNG"]))
