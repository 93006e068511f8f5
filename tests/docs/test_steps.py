"""docs/steps.md has every step for detection, with the fields and defaults of steps.proto."""

import re

import yaml

from augfeed_protos.v1.steps_pb2 import Step
from tests.docs.snippets import ROOT

ELSEWHERE = {"plugin", "scale", "pair_crop"}
COMMON, FOR_TWO_VIEWS = {"name", "from_epoch", "until_epoch", "from_end", "until_end"}, {"only", "apart"}


def documented():
    text = (ROOT / "docs/steps.md").read_text().partition("### Colour")[2].partition("## Order")[0]
    for kinds, fields in re.findall(r"^\| (`.*?) \| (.*?) \|", text, re.MULTILINE):
        pairs = re.findall(r"`(\w+):? ?(.*?)`", fields)
        for kind in re.findall(r"\w+", kinds):
            yield kind, {"p": 1} | {name: yaml.safe_load(value) for name, value in pairs}


def test_every_step_has_its_fields_and_defaults():
    rows = dict(documented())
    for kind in set(Step.DESCRIPTOR.fields_by_name) - ELSEWHERE:
        fields = Step.DESCRIPTOR.fields_by_name[kind].message_type.fields_by_name
        assert rows[kind].keys() == set(fields) - COMMON - FOR_TWO_VIEWS, kind
        for name, value in rows[kind].items():
            default, names = fields[name].default_value, fields[name].enum_type
            expected = names.values_by_number[default].name if names else default
            assert (value or None) == (expected or None), (kind, name)
