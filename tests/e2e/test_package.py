"""The Debian package, installed in an overlay of this system, and the other files in deploy/."""

import os
import re
import shutil
import signal
import subprocess
from pathlib import Path

import kubernetes.client
import pytest
import yaml

from support import PATIENCE, isolation, made_up_secret, wait_for
from support.cli import BINARY, REPOSITORY
from support.client import Client
from support.processes import awaiting_ends, children_of

DEPLOY = REPOSITORY / "deploy"
MNT_DETACH = 2
# Stands in for a running systemd, whose service has the pid that is in /run/main.
SYSTEMCTL = """#!/bin/sh
export MAINPID=$(cat /run/main)
case "$*" in
*is-enabled*) echo enabled ;;
*MainPID*) echo "$MAINPID" ;;
*restart*) echo "systemd restarts the service" ;;
reload*) eval "$(sed -n 's/^ExecReload=//p' /lib/systemd/system/coatcheck.service)" ;;
esac
"""


def output(*command, **options):
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, check=False, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout + result.stderr


@pytest.fixture
def system(isolated, tmp_path):
    """A root folder like this machine's, without the checkout. Changes to it go to memory."""
    if Path("/proc/self/uid_map").read_text().split()[2] == "1":
        (pytest.fail if os.environ.get("CI") else pytest.skip)("a second user needs real root")
    space = tmp_path / "system"
    space.mkdir()
    isolation.mount("none", space, b"tmpfs")
    try:
        for name in ("upper", "work", "root"):
            (space / name).mkdir()
        root = space / "root"
        layers = f"lowerdir=/,upperdir={space}/upper,workdir={space}/work"
        isolation.mount("none", root, b"overlay", options=layers.encode())
        for covered in (REPOSITORY, Path("/run"), Path("/root"), Path("/tmp")):
            if (folder := root / covered.relative_to("/")).is_dir():
                isolation.mount("none", folder, b"tmpfs")
        isolation.mount("none", root / "proc", b"proc")
        (root / "dev/null").touch()
        isolation.mount("/dev/null", root / "dev/null", flags=isolation.MS_BIND)
        yield root
    finally:
        isolation.call("umount2", bytes(space), MNT_DETACH)


def test_the_installed_package_does_the_main_job(cli, system, origin, authority, request):
    def inside(*command, **options):
        environment = {**cli.bare_environment, "HOME": "/root"}
        return output("chroot", system, *command, env=environment, **options)

    output(DEPLOY / "debian/build", BINARY, system / "tmp")
    install = ("sh", "-c", "dpkg --force-unsafe-io --no-triggers --install /tmp/coatcheck_*.deb")
    inside(*install)
    assert inside("systemctl", "is-enabled", "coatcheck.socket") == "enabled\n"
    assert inside("systemd-analyze", "verify", "--man=no", "coatcheck.service") == ""
    inside("systemd-analyze", "security", "--offline=yes", "--threshold=20", "coatcheck.service")

    value = cli.witness.guard(made_up_secret())
    coatcheck = "/usr/bin/coatcheck"
    inside(coatcheck, "secret", "add", "API_KEY", "--host", "api.test", input=value)
    inside(coatcheck, "agent", "add", "builder", "--secret", "API_KEY")

    shutil.copy(authority.file, system / "tmp/origin.pem")
    unit = (system / "lib/systemd/system/coatcheck.service").read_text()
    setting = dict(re.findall(r"(?m)^(\w+)=(.*)", unit))
    service = ["chroot", "--userspec={0}:{0}".format(setting["User"]), system]
    service += ["systemd-socket-activate", "--listen=127.0.0.1:8877", "-E", setting["Environment"]]
    service += [*setting["ExecStart"].split(), "--upstream-ca=/tmp/origin.pem"]
    service += [f"--connect-to=api.test:443:{origin.endpoint}"]
    server = subprocess.Popen(service, env=cli.bare_environment)
    request.addfinalizer(server.kill)
    wait_for(lambda: "127.0.0.1:8877" in output("ss", "-ltn"))

    call = 'eval "$(coatcheck env builder)"; curl -fsS -H "X-Api-Key: $API_KEY" https://api.test/'
    inside("sh", "-c", call)
    assert origin.last["X-Api-Key"] == value
    inside(coatcheck, "backup", "/root/saved")
    inside(coatcheck, "restore", "/root/saved")
    inside(coatcheck, "key", "rotate")

    (system / "run/systemd/system").mkdir(parents=True)
    (system / "usr/sbin/policy-rc.d").unlink(missing_ok=True)
    (system / "usr/local/bin/systemctl").write_text(SYSTEMCTL)
    (system / "usr/local/bin/systemctl").chmod(0o755)
    (system / "run/main").write_text(str(server.pid))
    with awaiting_ends(children_of(server.pid)):
        assert "restarts" not in inside(*install)
    assert Path(f"/proc/{server.pid}/exe").samefile(system / "usr/bin/coatcheck")
    inside("sh", "-c", call)
    assert "coatcheck answers on 127.0.0.1:8877" in inside(coatcheck, "doctor")
    assert "api.test" in inside(coatcheck, "log")
    server.terminate()
    assert server.wait(PATIENCE) == 0

    dies_of_sighup = subprocess.Popen(["sleep", "100"])
    request.addfinalizer(dies_of_sighup.kill)
    (system / "run/main").write_text(str(dies_of_sighup.pid))
    assert "systemd restarts" in inside("/var/lib/dpkg/info/coatcheck.postinst", "configure")

    inside("dpkg", "--no-triggers", "--purge", "coatcheck")
    owners = inside("find", "/var/lib/coatcheck", "-printf", "%u:%g %f\n").splitlines()
    assert "coatcheck:coatcheck master.key" in owners
    assert [line for line in owners if not line.startswith("coatcheck:coatcheck ")] == []


def system_calls(names):
    found = set()
    for name in names:
        if name.startswith("@"):
            listed = output("systemd-analyze", "syscall-filter", name)
            found |= system_calls(re.findall(r"(?m)^ +([@\w-]+)$", listed))
        else:
            found.add(name)
    return found


def test_the_units_filter_allows_the_calls_that_the_server_makes(
    cli, agent, origin, secret, serve, names, make_origin
):
    named = make_origin("named.test", tls=False, routed=False)
    names.add_record("named.test", "127.0.0.1")
    cli("allow", url := f"http://named.test:{named.port}", "--private")
    unit = (DEPLOY / "debian/coatcheck.service").read_text()
    allowed, denied = re.findall(r"(?m)^SystemCallFilter=~?(.*)", unit)
    trace = cli.folder / "trace"
    tracer = ["strace", "--daemonize", "-f", "-s0", "-o", trace]
    proxy = serve(
        "--console", "127.0.0.1:0", wrapper=tracer, env={"ASAN_OPTIONS": "detect_leaks=0"}
    )
    cli("key", "rotate")
    assert Client(proxy, agent).get("https://api.test/", secret.bearer).status == 200
    with awaiting_ends(proxy.pids[1:]):
        proxy.process.send_signal(signal.SIGHUP)
    assert Client(proxy, agent).get(url).status == 200
    proxy.stop()
    made = set(re.findall(r"(?m)^\d+ +(\w+)\(", trace.read_text()))
    assert {"seccomp", "landlock_create_ruleset", "accept4"} <= made
    # Only root's server asks for the last two.
    forbidden = made - (system_calls(allowed.split()) - system_calls(denied.split()))
    assert forbidden <= {"setfsuid", "capset"}


def test_the_manual_page_is_sound_and_complete(cli):
    page = output("groff", "-man", "-ww", "-Tascii", "-P-cbou", input=cli("manual").stdout)
    assert "warning:" not in page
    reference = (REPOSITORY / "docs/commands.md").read_text()
    wanted = re.findall(r"(?m)^(?:### |  (?=--))([a-z-]+(?: [a-z]+)?)", reference)
    assert {"secret add", "--key-file"} <= set(wanted)
    assert [name for name in wanted if name not in page] == []


COMPLETERS = {
    "bash": 'source ./script; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _coatcheck; '
    'echo "${COMPREPLY[@]}"',
    "zsh": "compdef() :; _files() :; compadd() { echo ${(M)@[2,-1]:#$words[-1]*} }; "
    'source ./script; words=("$@"); CURRENT=$#; _coatcheck',
}


@pytest.mark.parametrize("shell", COMPLETERS)
def test_completion(cli, shell):
    (cli.folder / "script").write_text(cli("completion", shell).stdout)
    for line, offers in {
        "sec": ["secret"],
        "secret r": ["rotate", "resume", "rm"],
        "--home log key ": ["rotate"],
        "log v": ["verify"],
        "restore --k": ["--key-file"],
        "log --agent v": [],
        "run -- ls --h": [],
    }.items():
        words = ["coatcheck", *line.split(" ")]
        assert (
            output(shell, "-c", COMPLETERS[shell], shell, *words, cwd=cli.folder).split() == offers
        )


def test_the_compose_file_is_valid_and_fences_the_agent():
    config = yaml.safe_load(output("docker-compose", "-f", DEPLOY / "compose.yaml", "config"))
    [network] = config["services"]["agent"]["networks"]
    assert config["networks"][network]["internal"]
    assert config["networks"][network]["driver_opts"] == {
        "com.docker.network.bridge.inhibit_ipv4": "true"
    }
    assert network in config["services"]["coatcheck"]["networks"]


def check_model(value, kind):
    """Against the models that the Kubernetes client generates from the API's schema."""
    if match := re.fullmatch(r"list\[(.*)\]|dict\(str, (.*)\)", kind):
        for item in value if match[1] else value.values():
            check_model(item, match[1] or match[2])
    elif model := getattr(kubernetes.client, kind, None):
        names = {wire: name for name, wire in model.attribute_map.items()}
        model(**{names[wire]: item for wire, item in value.items()})
        for wire, item in value.items():
            check_model(item, model.openapi_types[names[wire]])
    else:
        assert kind in ("object", type(value).__name__)


def test_the_manifests_fit_the_kubernetes_api_and_each_other(cli):
    manifests = list(yaml.safe_load_all((DEPLOY / "kubernetes.yaml").read_text()))
    for manifest in manifests:
        check_model(manifest, "V1" + manifest["kind"])
    workload, service, fence, _ = (manifest["spec"] for manifest in manifests)
    [container] = workload["template"]["spec"]["containers"]
    [way_out] = fence["egress"]
    labels = workload["template"]["metadata"]["labels"]
    assert way_out["to"] == [{"podSelector": {"matchLabels": labels}}]
    assert service["selector"] == labels
    ports = {port["name"]: port["containerPort"] for port in container["ports"]}
    assert {port["targetPort"]: port["port"] for port in service["ports"]} == ports
    assert [port["port"] for port in way_out["ports"]] == [ports["proxy"], ports["proxy-tls"]]
    assert manifests[3]["spec"]["ingress"][0]["ports"] == way_out["ports"]
    cli(*container["args"], "--help")
