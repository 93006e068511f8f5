import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.harness import eventually
from tests.ops.helpers import DOCKER, output


def services(*options, **variables):
    command = ("docker-compose", "--file", DOCKER / "compose.yaml", *options, "config", "--format=json")
    return json.loads(output(*command, env={"PATH": os.environ["PATH"], **variables}))["services"]


def mount(service, target):
    return next(volume for volume in service["volumes"] if volume["target"] == target)


def test_the_default_stack_and_the_gpu_profile():
    plain, with_gpu = services(), services("--profile", "gpu")
    assert plain.keys() == {"prepare", "feeder", "trainer-1", "trainer-2", "prometheus", "grafana"}
    assert with_gpu.keys() - plain.keys() == {"feeder-gpu", "trainer-gpu"}
    assert with_gpu["feeder-gpu"]["deploy"]["resources"]["reservations"]["devices"][0]["driver"] == "nvidia"
    assert {port["host_ip"] for each in with_gpu.values() for port in each.get("ports", ())} == {"127.0.0.1"}
    assert mount(plain["feeder"], "/dev/shm") == mount(plain["trainer-2"], "/dev/shm")
    assert mount(plain["feeder"], "/dev/shm")["volume"] == {"nocopy": True}
    for service in with_gpu.values():
        assert service["read_only"]
        assert all(Path(each["source"]).exists() for each in service["volumes"] if each["type"] == "bind")
        if build := service.get("build"):
            assert f" AS {build['target']}\n" in Path(build["context"], build["dockerfile"]).read_text()


def test_a_file_of_labels_keeps_its_name():
    feeder = services(DATASET="/coco/val2017", LABELS="/coco/instances.json")["feeder"]
    labels = feeder["environment"]["AUGFEED_LABELS"]
    assert Path(labels).name == "instances.json"  # the ending tells its format
    assert mount(feeder, labels)["source"] == "/coco/instances.json"


@pytest.mark.parametrize("has_dataset", [False, True])
def test_the_services_work_together_as_plain_processes(serve, data, tmp_path, has_dataset):
    """Each runs with Compose's command and variables, and folders in the place of its volumes."""
    own = {"DATASET": str(data / "voc/JPEGImages"), "LABELS": str(data / "voc/Annotations")}
    stack = services(**own if has_dataset else {})

    def outside(service, text):
        places = {"/opt/augfeed/scripts": DOCKER / "image"}
        for volume in service["volumes"]:
            places[volume["target"]] = tmp_path / volume["source"]
            places[volume["target"]].mkdir(exist_ok=True)
        return re.sub("|".join(places), lambda path: str(places[path[0]]), text)

    def run(name, *more, address=""):
        _, *words = stack[name]["entrypoint"] + stack[name]["command"]
        words = [outside(stack[name], word).replace("feeder:50051", address) for word in words]
        return output(sys.executable, *words, *more)

    run("prepare", "--count=24")
    assert (tmp_path / "token/token").stat().st_mode & 0o777 == 0o640
    token = (tmp_path / "token/token").read_text()
    run("prepare", "--count=24")
    assert (tmp_path / "token/token").read_text() == token
    assert mount(stack["feeder"], "/data")["read_only"]
    feeder = serve(
        env={name: outside(stack["feeder"], text) for name, text in stack["feeder"]["environment"].items()}
    )
    for name in ("trainer-1", "trainer-2"):
        said = run(name, "--epochs=1", address=feeder.address)
        assert said == f"epoch 0: {37 if has_dataset else 24} samples over shm\n"
        eventually(lambda name=name: feeder.metric("augfeed_samples_served_total", trainer=name) > 0)
