import secrets
import subprocess

import pytest
import typer
import yaml

from augfeed_server.cli import app
from tests.harness import eventually, free_address
from tests.ops.helpers import DOCKER, output

MANIFESTS = DOCKER / "kubernetes"


@pytest.fixture
def kubectl(daemon, tmp_path):
    """Talks to an API server of its own, in a namespace under the strictest pod security."""
    store, peer, api = f"http://{free_address()}", f"http://{free_address()}", free_address()
    key, tokens, token = tmp_path / "accounts.key", tmp_path / "tokens.csv", secrets.token_hex()
    output("openssl", "genrsa", "-out", key, 2048)
    tokens.write_text(f"{token},admin,1,system:masters\n")
    daemon(
        "etcd",
        f"--data-dir={tmp_path}/etcd",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
        f"--listen-peer-urls={peer}",
    )
    daemon(
        "kube-apiserver",
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={api.partition(':')[2]}",
        f"--cert-dir={tmp_path}",
        f"--token-auth-file={tokens}",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        f"--service-account-issuer=https://{api}",
        "--service-cluster-ip-range=10.0.0.0/24",
    )
    options = (
        f"--server=https://{api}",
        f"--token={token}",
        f"--certificate-authority={tmp_path}/apiserver.crt",
    )
    command = (
        "kubectl",
        "--kubeconfig=/dev/null",
        f"--cache-dir={tmp_path}/cache",
        "--namespace=training",
        *options,
    )
    eventually(
        lambda: not subprocess.run([*command, "get", "--raw=/readyz"], capture_output=True).returncode, 120
    )
    output(*command, "create", "namespace", "training")
    output(*command, "label", "namespace", "training", "pod-security.kubernetes.io/warn=restricted")
    return command


def test_a_real_api_server_accepts_the_manifests(kubectl):
    dry_run = (
        *kubectl,
        "apply",
        "--dry-run=server",
        "--validate=strict",
        "--warnings-as-errors",
        "-o=name",
        "-f",
    )
    kinds = {line.partition("/")[0].partition(".")[0] for line in output(*dry_run, MANIFESTS).splitlines()}
    assert kinds == {
        "job",
        "service",
        "deployment",
        "horizontalpodautoscaler",
        "poddisruptionbudget",
        "networkpolicy",
    }
    # The check has teeth: only a native sidecar may have probes, and pod security is judged.
    sidecar = (MANIFESTS / "sidecar.yaml").read_text()
    for line, complaint in (("restartPolicy: Always", "startupProbe"), ("runAsNonRoot: true", "PodSecurity")):
        with pytest.raises(AssertionError, match=complaint):
            output(*dry_run, "-", input=sidecar.replace(line, ""))


def test_the_policy_covers_the_replicas_and_leaves_grpc_to_chosen_pods():
    objects = {
        each["kind"]: each["spec"] for each in yaml.safe_load_all((MANIFESTS / "replicas.yaml").read_text())
    }
    policy, pod = objects["NetworkPolicy"], objects["Deployment"]["template"]
    assert policy["podSelector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    ports = {port["name"]: port["containerPort"] for port in pod["spec"]["containers"][0]["ports"]}
    is_limited = {port["port"]: "from" in rule for rule in policy["ingress"] for port in rule["ports"]}
    assert is_limited == {ports["grpc"]: True, ports["metrics"]: False}


def test_the_manifests_set_only_variables_that_serve_reads():
    known = {option.envvar for option in typer.main.get_command(app).commands["serve"].params}
    objects = [each for file in MANIFESTS.iterdir() for each in yaml.safe_load_all(file.read_text())]
    pods = [each["spec"]["template"]["spec"] for each in objects if "template" in each["spec"]]
    feeders = [pod.get("initContainers", pod["containers"])[0] for pod in pods]
    assert len(feeders) == 2
    assert {variable["name"] for feeder in feeders for variable in feeder["env"]} <= known
