"""The compose file and the Kubernetes manifests, as their own tools render them, against the real command line."""

import ipaddress
import json
import re
import subprocess
from base64 import b64encode
from collections import Counter
from functools import cache

import msgspec
import pytest
import typer

from adapters.vocabulary import DEADLINE_MS
from gateway.cli import serve
from gateway.cli.config_check import static_problems
from gateway.cli.roles import ROLES, listeners
from gateway.core.settings_file import load_settings
from gateway.merchants.credentials import cohort_of, new_key
from gateway.storage.stores import projections_database
from loadtests.harness.stack import ROOT
from tests.support.deployment import DEPLOY, read_yaml, run_tool

CLUSTERS = ["site-a/gateway", "site-b/gateway", "site-a/cde", "site-b/cde"]
# Each Secret's keys, from the table that tells an operator what to make.
SECRETS = {
    name: re.findall(r"`([\w.]+)`", keys)
    for name, keys in re.findall(
        r"^\| Secret `([\w-]+)` \|[^|]+\|([^|]+)\|", (ROOT / "docs/operators/deployment.md").read_text(), re.M
    )
}

# Beyond the authority's certificate. To add to this is to widen what a broken-into pod gives away.
HELD = {
    "api": "link control shard_0 books_reader redis pin api.crt api.key",
    "resolver": "link control shard_0",
    "dispatcher": "control shard_0 kafka books_reader pin",
    "relay": "shard_0 kafka",
    "poster": "control shard_0 kafka books approvals.pem",
    "scheduler": "link control shard_0 kafka books approvals.pem bank.key bank_host_key",
    "collections": "control shard_0 kafka books_reader collections collections_key collections.crt collections.key",
    "console": "control shard_0 books_console collections approvals.pem console pin console.crt console.key",
    "cde": "link vault redis pin cde.crt cde.key",
}


@cache
def rendered(cluster):
    return read_yaml(run_tool("kustomize", "build", DEPLOY / "kubernetes" / cluster))


def of_kind(cluster, *kinds):
    return {each["metadata"]["name"]: each for each in rendered(cluster) if each["kind"] in kinds}


def role_of(arguments):
    """As `tillgate` itself reads them."""
    assert arguments[0] == "serve"
    role = typer.main.get_command(serve.app).make_context("serve", arguments[1:]).params["role"]
    assert role in ROLES
    return role


def mounted(cluster, pod, mount_path):
    """The files that the pod has there. A Secret's are made up."""
    [name] = [each["name"] for each in pod["containers"][0]["volumeMounts"] if each["mountPath"] == mount_path]
    [volume] = [each for each in pod["volumes"] if each["name"] == name]
    files = {}
    for source in volume.get("projected", {}).get("sources", [volume]):
        if secret := source.get("secret"):
            keys = SECRETS[secret.get("name") or secret["secretName"]]
            chosen = [each["key"] for each in secret.get("items", [])] or keys
            assert set(chosen) <= set(keys)
            files |= dict.fromkeys(chosen, "0123456789abcdef" * 2)
        else:
            files |= of_kind(cluster, "ConfigMap")[source["configMap"]["name"]]["data"]
    return files


def settings_of(cluster, pod, folder):
    (folder / "secrets").mkdir(parents=True)
    for name, text in mounted(cluster, pod, "/secrets").items():
        (folder / "secrets" / name).write_text(text)
    for name, text in mounted(cluster, pod, "/etc/tillgate/settings").items():
        (folder / name).write_text(text.replace("/secrets/", f"{folder}/secrets/"))
    return load_settings(folder)


def pods(cluster):
    return {name: each["spec"]["template"] for name, each in of_kind(cluster, "Deployment", "StatefulSet").items()}


def selects(selector, pod):
    labels = pod["metadata"]["labels"]
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        {
            "Exists": each["key"] in labels,
            "In": labels.get(each["key"]) in each.get("values", ()),
            "NotIn": labels.get(each["key"]) not in each.get("values", ()),
        }[each["operator"]]
        for each in selector.get("matchExpressions", ())
    )


def open_ports(cluster, pod, way, peer):
    """`peer` is another pod of the cluster, or an address outside it."""

    def holds(cidr):
        return ipaddress.ip_address(peer) in ipaddress.ip_network(cidr)

    def is_peer(each):
        if isinstance(peer, str):
            block = each.get("ipBlock")
            return block and holds(block["cidr"]) and not any(map(holds, block.get("except", ())))
        return each.keys() == {"podSelector"} and selects(each["podSelector"], peer)

    policies = [each["spec"] for each in of_kind(cluster, "NetworkPolicy").values()]
    rules = [rule for each in policies if selects(each["podSelector"], pod) for rule in each.get(way, ())]
    side = "to" if way == "egress" else "from"
    matching = [rule for rule in rules if side not in rule or any(map(is_peer, rule[side]))]
    return {each["port"] for rule in matching for each in rule.get("ports", [{"port": "any"}])}


def ports_of(settings, role):
    return {name: int(address.removeprefix("0.0.0.0:")) for name, address in listeners(settings, role).items()}


def test_compose_runs_every_role_with_settings_that_its_own_passwords_complete(tmp_path):
    services = json.loads(run_tool("docker-compose", "-f", DEPLOY / "compose.yaml", "config", "--format=json"))[
        "services"
    ]
    subprocess.run(["sh", DEPLOY / "compose/passwords.sh", tmp_path], check=True)
    text = (DEPLOY / "compose/tillgate.toml").read_text()
    (tmp_path / "tillgate.toml").write_text(text.replace("/passwords/", f"{tmp_path}/"))
    settings = load_settings(tmp_path)
    assert [each for each in static_problems(settings) if "approvals.pem" not in each] == []  # which `init` makes
    roles = {name: each for name, each in services.items() if (each.get("command") or [""])[0] == "serve"}
    assert [role_of(each["command"]) for each in roles.values()] == list(roles)
    assert roles.keys() == {role for role, entry in ROLES.items() if entry.workers(settings)}
    for role, service in roles.items():
        section = getattr(settings, role)
        assert section.ops_listen == "0.0.0.0:8720"
        for port in service.get("ports", ()):
            assert (port["host_ip"], f"0.0.0.0:{port['target']}") == ("127.0.0.1", section.listen)
    assert set(re.findall(r'(?:@|//|\[")([a-z-]+):\d', text)) - {"localhost"} <= services.keys()


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_each_role_has_sound_live_settings_and_only_its_own_secrets_and_listens_where_it_is_sought(cluster, tmp_path):
    for name, deployment in of_kind(cluster, "Deployment").items():
        labels, pod = deployment["spec"]["template"]["metadata"]["labels"], deployment["spec"]["template"]["spec"]
        if labels["app"] != "tillgate":
            continue
        [container], settings = pod["containers"], settings_of(cluster, pod, tmp_path / name)
        role = role_of(container["args"])
        assert role == labels["role"]
        assert (settings.mode, static_problems(settings)) == ("live", [])
        written = msgspec.json.encode(settings).decode()
        assert "owner_url" not in written
        assert bool(settings.vault) == bool(settings.cde) == (role == "cde") != bool(settings.shards)
        assert bool(projections_database(settings)) == (role in ("api", "dispatcher"))
        assert mounted(cluster, pod, "/secrets").keys() == {"ca.crt", *HELD[role].split()}
        assert all((tmp_path / name / each).exists() for each in re.findall(r"/(secrets/[\w.]+)", written))
        ports = ports_of(settings, role)
        assert container["ports"] == [{"name": "ops", "containerPort": ports["ops_listen"]}]
        for service in of_kind(cluster, "Service").values():
            if (selector := service["spec"].get("selector")) and selector.items() <= labels.items():
                assert {each.get("targetPort", each["port"]) for each in service["spec"]["ports"]} <= set(
                    ports.values()
                )


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_no_pod_is_root_and_each_has_the_secrets_that_it_reads(cluster):
    for each in of_kind(cluster, "Deployment", "StatefulSet").values():
        pod = each["spec"]["template"]["spec"]
        [container] = pod["containers"]
        assert container["securityContext"]["runAsNonRoot"] and pod["securityContext"]["runAsUser"] > 0
        maps = [of_kind(cluster, "ConfigMap")[v["configMap"]["name"]] for v in pod["volumes"] if "configMap" in v]
        assert set(re.findall(r"/secrets/([\w.]+)", str([container, maps]))) <= mounted(cluster, pod, "/secrets").keys()


def test_every_name_in_the_settings_and_at_the_edge_is_a_service_of_that_cluster():
    services = {
        f"{name}.{each['metadata']['namespace']}.svc.{'cde-' * cluster.endswith('cde')}{cluster[5]}.internal"
        for cluster in CLUSTERS
        for name, each in of_kind(cluster, "Service").items()
    }
    named = set(re.findall(r"[\w-]+\.tillgate[\w-]*\.svc\.[\w-]+\.internal", str([*map(rendered, CLUSTERS)])))
    assert len(named) > 10
    assert named <= services


def test_both_sites_take_payments_and_the_second_has_the_batch_roles_and_the_standbys():
    def running(site):
        deployments = [each for zone in ("gateway", "cde") for each in of_kind(f"{site}/{zone}", "Deployment").values()]
        found = Counter()
        for spec in (each["spec"] for each in deployments):
            found[spec["template"]["metadata"]["labels"].get("role")] += spec.get("replicas", 1)
        return +found

    first, second = running("site-a"), running("site-b")
    assert second.keys() - {None} == ROLES.keys() - {"sandbox"}
    assert first.keys() - {None} == {"api", "cde", "resolver", "dispatcher", "console"}
    assert second["poster"] == 1
    assert of_kind("site-b/gateway", "Deployment")["poster"]["spec"]["strategy"] == {"type": "Recreate"}
    for cluster in CLUSTERS:
        [site] = [each["data"] for name, each in of_kind(cluster, "ConfigMap").items() if name.startswith("site-")]
        assert site["COPY_FROM"].endswith("a.internal") == cluster.startswith("site-b")


@pytest.mark.parametrize("cluster", ["site-a/cde", "site-b/cde"])
def test_the_cde_denies_by_default_and_can_reach_nothing_public(cluster):
    policies = {name: each["spec"] for name, each in of_kind(cluster, "NetworkPolicy").items()}
    assert policies["default-deny"] == {"podSelector": {}, "policyTypes": ["Ingress", "Egress"]}
    for name, policy in policies.items():
        for rule in (*policy.get("egress", ()), *policy.get("ingress", ())):
            peers = rule.get("to") or rule.get("from")
            assert rule["ports"] and (peers or (name, rule["ports"]) == ("edge", [{"port": 8443}]))
            ranges = [ipaddress.ip_network(each["ipBlock"]["cidr"]) for each in peers or () if "ipBlock" in each]
            assert all(each.subnet_of(ipaddress.ip_network("10.0.0.0/8")) for each in ranges)


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_a_pod_reaches_just_the_stores_that_its_settings_name_and_the_edge_just_the_public_listeners(cluster):
    everyone = pods(cluster)
    for name, pod in everyone.items():
        role, wanted = pod["metadata"]["labels"].get("role"), set()
        if role:
            text = str(mounted(cluster, pod["spec"], "/etc/tillgate/settings"))
            wanted = {(store, 5432) for store in re.findall(r"@([\w-]+-db)\.", text)}
            wanted |= {("redis", 6379)} if "@cache:" in text else set()
        if name in ("edge", "scheduler"):
            called = {"api", "api-canary", "cde"} & everyone.keys()
            wanted |= {(each, 8700 if name == "edge" else 8710) for each in called}
        assert wanted == {
            (other, port)
            for other, its in everyone.items()
            for port in open_ports(cluster, pod, "egress", its) & open_ports(cluster, its, "ingress", pod)
        }, name


@pytest.mark.parametrize("cluster", CLUSTERS)
def test_between_the_sites_each_pod_has_only_the_ports_of_its_own_job(cluster):
    twin = dict(zip(CLUSTERS, ["10.11.0.9", "10.10.0.9", "10.21.0.9", "10.20.0.9"], strict=True))[cluster]
    front = ({8700}, {5432, 6379})
    jobs = {
        "edge": ({8443}, {8700}),
        "redis": ({6379}, set()),
        "postgres": ({5432}, {5432}),
        "api": front,
        "cde": front,
    }
    for name, pod in pods(cluster).items():
        labels = pod["metadata"]["labels"]
        found = tuple(open_ports(cluster, pod, way, twin) for way in ("ingress", "egress"))
        assert found == jobs.get(labels.get("role", labels["app"]), (set(), {5432})), name


@pytest.mark.parametrize("zone", ["gateway", "cde"])
def test_the_edge_logs_nothing_repeats_nothing_that_was_sent_and_uses_only_pods_that_are_well(zone):
    [envoy] = read_yaml((DEPLOY / "kubernetes" / zone / "envoy.yaml").read_text())
    text = json.dumps(envoy)
    assert "access_log" not in text
    assert re.findall(r'"retry_on": "(.*?)"', text) == ["connect-failure"]
    assert min(map(int, re.findall(r'"cluster": "\w+", "timeout": "(\d+)s"', text))) * 1_000 > 2 * DEADLINE_MS
    assert set(re.findall(r'"port_value": (\d+)', json.dumps(envoy["static_resources"]))) == {"8443", "8700"}
    for each in envoy["static_resources"]["clusters"]:
        assert each["ignore_health_on_host_removal"]
        assert each["common_lb_config"]["healthy_panic_threshold"] == {"value": 0}


def test_the_canary_gets_one_merchant_in_a_hundred_whichever_key_it_sends():
    [pattern] = re.findall(r'regex: "(.*Bearer.*)"', (DEPLOY / "kubernetes/gateway/envoy.yaml").read_text())
    chosen = 0
    for merchant in (f"acct_{number}" for number in range(2_000)):
        keys = [new_key(kind, "live", merchant) for kind in ("secret", "publishable")]
        headers = [
            each for key in keys for each in (f"Bearer {key}", f"Basic {b64encode(f'{key}:'.encode()).decode()}")
        ]
        assert {bool(re.fullmatch(pattern, each)) for each in headers} == {cohort_of(merchant) == "00"}
        chosen += cohort_of(merchant) == "00"
    assert 10 <= chosen <= 30
