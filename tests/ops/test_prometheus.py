import json
import math
import re
import shutil
from functools import partial
from urllib.parse import urlencode

import yaml

from tests.feeders import take, write_yaml
from tests.harness import eventually, free_address
from tests.ops.helpers import DOCKER, output
from tests.server.monitoring.helpers import HOSTILE, get, training

FILES = DOCKER / "prometheus"


def test_promtool_passes_the_configuration_and_the_rule_tests():
    assert "4 rules found" in output("promtool", "check", "config", FILES / "prometheus.yml")
    assert "SUCCESS" in output("promtool", "test", "rules", FILES / "alerts.test.yml")


def test_promtool_passes_the_metrics(feeder, connect):
    take(connect(trainer=f'{HOSTILE}\n"\\'), 2)
    text = get(feeder.metrics_url, "/metrics")[1].decode()
    assert "augfeed_queue_depth_batches{" in text
    assert output("promtool", "check", "metrics", input=text) == ""


def dashboard_queries():
    panels = json.loads((DOCKER / "grafana/dashboard.json").read_text())["panels"]
    queries = [target["expr"] for panel in panels for target in panel["targets"]]
    return [query.replace("$instance", ".+").replace("$__rate_interval", "20s") for query in queries]


def autoscaler_query():
    (rule,) = yaml.safe_load((FILES / "adapter-values.yaml").read_text())["rules"]["custom"]
    fields = {"Series": rule["seriesQuery"].partition("{")[0], "GroupBy": "pod", "LabelMatchers": 'pod="a"'}
    return re.sub(r"<<\.(\w+)>>", lambda field: fields[field[1]], rule["metricsQuery"])


def test_a_live_feeder_fills_the_dashboard_and_raises_alerts(
    serve, gpu_feeder, data, daemon, stack, tmp_path
):
    dataset = shutil.copytree(data / "voc", tmp_path / "voc")
    feeder = serve(dataset, "--recipe", "ssd300", "--workers", 1, "--cache", 0)
    (dataset / "JPEGImages/000020.jpg").write_bytes(b"no longer a picture")
    stack.enter_context(training(feeder.address, 0, trainer="hungry"))

    config = yaml.safe_load((FILES / "prometheus.yml").read_text())
    config |= {"global": {"scrape_interval": "1s", "evaluation_interval": "1s"}}
    config["rule_files"] = [str(FILES / name) for name in config["rule_files"]]
    (job,) = config["scrape_configs"]
    del job["dns_sd_configs"]
    job["static_configs"] = [
        {"targets": [each.metrics_url.split("/")[2]], "labels": {"pod": pod}}
        for pod, each in (("a", feeder), ("b", gpu_feeder))
    ]
    address, path = free_address(), write_yaml(tmp_path / "prometheus.yml", config)
    daemon(
        "prometheus",
        f"--config.file={path}",
        f"--storage.tsdb.path={tmp_path}/tsdb",
        f"--web.listen-address={address}",
    )
    eventually(lambda: get(f"http://{address}", "/-/ready")[0] == 200)

    def values(query):
        answer = json.loads(get(f"http://{address}", f"/api/v1/query?{urlencode({'query': query})}")[1])
        assert answer["status"] == "success", answer
        return [float(series["value"][1]) for series in answer["data"]["result"]]

    eventually(lambda: values('ALERTS{alertname="AugfeedSampleErrors",alertstate="firing",reason="decode"}'))
    eventually(lambda: values('ALERTS{alertname="AugfeedTrainerStarved",trainer="hungry"}'), 120)
    assert not values('ALERTS{alertname="AugfeedFeedStuck"}')
    # A scrape that takes over a second fails. Until the next, that feeder is down and has no series.
    eventually(lambda: not values('ALERTS{alertname="AugfeedDown"}'))
    assert 0 < eventually(partial(values, autoscaler_query()))[0] < 1.1
    for query in dashboard_queries():
        bare = re.sub(r" or (on \(\) )?vector\(0\)$", "", query)  # which would hide a wrong name
        assert all(map(math.isfinite, eventually(partial(values, bare)))), query
    exposed = get(feeder.metrics_url, "/metrics")[1].decode()
    named = " ".join([*dashboard_queries(), (FILES / "alerts.yml").read_text()])
    assert [name for name in re.findall(r"augfeed_\w+", named) if name not in exposed] == []
