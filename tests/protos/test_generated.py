"""The committed stubs must say what the .proto files say. If these fail, run `make protos`."""

import importlib
import re
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet

from augfeed_protos.v1 import feeder_pb2, feeder_pb2_grpc

ROOT = Path(__file__).parents[2] / "protos"


def without_json_names(messages):
    for message in messages:
        for field in message.field:
            field.ClearField("json_name")
        without_json_names(message.nested_type)


@pytest.mark.parametrize("source", sorted(ROOT.glob("augfeed_protos/*/*.proto")), ids=lambda path: path.name)
def test_messages_are_current(source, tmp_path):
    compiled = tmp_path / "descriptors"
    protoc = [
        sys.executable,
        "-m",
        "grpc_tools.protoc",
        f"-I{ROOT}",
        f"--descriptor_set_out={compiled}",
        source,
    ]
    subprocess.run(protoc, check=True)
    (expected,) = FileDescriptorSet.FromString(compiled.read_bytes()).file
    module = importlib.import_module(f"augfeed_protos.{source.parent.name}.{source.stem}_pb2")
    generated = FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
    without_json_names([*expected.message_type, *generated.message_type])
    assert generated == expected


def test_the_service_stub_is_current():
    calls = re.findall(r"'/augfeed\.v1\.Feeder/(\w+)'", Path(feeder_pb2_grpc.__file__).read_text())
    assert set(calls) == set(feeder_pb2.DESCRIPTOR.services_by_name["Feeder"].methods_by_name)
