"""The wheel, the git URL and compose.yaml. No test here needs a Docker engine, so none runs a container."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from postbell.config.starter import STARTER
from postbell.sandbox.errors import SandboxError
from postbell.sandbox.install import Cache

from .harness import POSTBELL, eventually, free_port

ROOT = Path(__file__).parents[1]
UV = Path(sys.executable).with_name("uv")
ROLES = ("router", "worker", "scheduler", "api")
SERVERS = ("postgres", "rabbitmq", "redis", "kafka")
SECRETS = {
    "POSTGRES_PASSWORD": "forpostgres",
    "RABBITMQ_PASSWORD": "forrabbitmq",
    "REDIS_PASSWORD": "forredis",
    "POSTBELL_SECRET_KEY": "a-key-of-sixteen-characters",
}


def run(*command, cwd, env=None, fails=False):
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=inherited | {"COLUMNS": "200"} | (env or {}),
        capture_output=True,
        text=True,
    )
    assert (done.returncode != 0) == fails, done.stdout + done.stderr
    return done.stderr if fails else done.stdout


def install(requirement, directory):
    """Into a fresh virtual environment, whose bin directory is returned."""
    run(UV, "venv", "--python", sys.executable, "venv", cwd=directory)
    shutil.copy(ROOT / "requirements.txt", directory)
    options = ("--python", "venv", "--constraint", "requirements.txt")
    run(UV, "pip", "install", *options, requirement, cwd=directory)
    return directory / "venv/bin"


def env_file(**values):
    """.env.example, filled in."""
    example = dict(re.findall(r"^(\w+)=(.*)$", (ROOT / ".env.example").read_text(), re.MULTILINE))
    assert values.keys() <= example.keys()
    return example | values


@pytest.fixture
def providers(sandbox):
    """The simulators' values for the providers' variables of .env.example."""
    return {name: sandbox.env[name] for name in env_file().keys() & sandbox.env.keys() - SECRETS.keys()}


def is_git_checkout():
    return (ROOT / ".git").exists() and shutil.which("git")


def build_context():
    """What .dockerignore lets through."""
    lines = (ROOT / ".dockerignore").read_text().splitlines()
    assert "*" in lines
    return [line[1:] for line in lines if line.startswith("!")]


@pytest.mark.timeout(1800)  # alone, it is the test that downloads the servers
def test_the_wheel_runs_the_demo_outside_the_checkout(tmp_path):
    # Only the image's build context is copied, so this also shows that it lacks nothing.
    if is_git_checkout():
        not_ignored = ("--cached", "--others", "--exclude-standard")
        names = run("git", "ls-files", "-z", *not_ignored, *build_context(), cwd=ROOT).split("\0")
        files = [ROOT / name for name in names]
    else:
        files = [file for name in build_context() for file in (ROOT / name, *(ROOT / name).rglob("*"))]
    source, elsewhere = tmp_path / "source", tmp_path / "elsewhere"
    for file in filter(Path.is_file, files):
        (source / file.relative_to(ROOT)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, source / file.relative_to(ROOT))
    run(UV, "build", "--wheel", "--python", sys.executable, "--out-dir", tmp_path, cwd=source)
    shutil.rmtree(source)
    (wheel,) = tmp_path.glob("postbell-*.whl")
    programs = install(f"postbell[sandbox] @ {wheel.as_uri()}", tmp_path)
    elsewhere.mkdir()

    output = run(programs / "postbell", "demo", "--for", "0", cwd=elsewhere)

    assert re.search(r"e1 order\.shipped +→ email\.transactional +→ delivered", output)
    assert re.search(r"sendgrid +202 +ada@example\.com", output)
    assert "The servers are stopped" in output
    assert list(tmp_path.glob("venv/lib/*/site-packages/postbell-*.dist-info/licenses/LICENSE"))


@pytest.mark.skipif(not is_git_checkout(), reason="the checkout is not a git repository")
def test_a_git_url_installs_a_working_command_without_the_development_tools(tmp_path, providers):
    programs = install(f"postbell @ git+{ROOT.as_uri()}", tmp_path)

    run(programs / "postbell", "init", "project", cwd=tmp_path)
    output = run(programs / "postbell", "check", cwd=tmp_path / "project", env=env_file(**providers))

    assert "postbell.yaml is good" in output
    installed = run(UV, "pip", "freeze", "--python", "venv", cwd=tmp_path).splitlines()
    assert not {line.partition("==")[0] for line in installed} & {"pytest", "mypy", "ruff", "faust-streaming"}


def test_the_image_gets_every_folder_no_secret_and_no_root():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())
    folders = set(project["tool"]["setuptools"]["package-dir"].values())
    assert set(build_context()) == folders | {"LICENSE", "README.md", "pyproject.toml", "requirements.txt"}
    dockerfile = (ROOT / "Dockerfile").read_text()
    assert "--constraint requirements.txt" in dockerfile
    assert re.findall(r"^USER (.*)", dockerfile.rpartition("\nFROM ")[2], re.MULTILINE) == ["10001"]


@pytest.fixture(scope="module")
def docker_compose():
    cache, specs = Cache(lambda _line: None), ("docker-compose",)

    def fill(prefix, scratch):
        cache._conda(prefix, scratch, specs)

    try:
        return cache._once(cache.root, "compose", specs, "Docker Compose", fill) / "bin/docker-compose"
    except SandboxError as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"needs docker-compose: {error}")


@pytest.fixture
def resolve(docker_compose, tmp_path, monkeypatch):
    """Runs `docker-compose config` with these values in .env."""
    shutil.copy(ROOT / "compose.yaml", tmp_path)
    shutil.copytree(STARTER, tmp_path / "project")
    for name in re.findall(r"\$\{(\w+)", (ROOT / "compose.yaml").read_text()):
        monkeypatch.delenv(name, raising=False)

    def resolve(values, **options):
        lines = [f"{name}={value}\n" for name, value in env_file(**values).items()]
        (tmp_path / ".env").write_text("".join(lines))
        return run(docker_compose, "config", "--format", "json", cwd=tmp_path, **options)

    return resolve


@pytest.fixture
def services(resolve, providers):
    return json.loads(resolve(SECRETS | providers))["services"]


@pytest.mark.parametrize("secret", SECRETS)
def test_compose_has_no_default_for_a_secret(resolve, secret):
    others = {name: value for name, value in SECRETS.items() if name != secret}
    assert f"{secret} is missing a value" in resolve(others, fails=True)


def test_only_the_api_is_open_beyond_loopback(services):
    exposed = [
        (name, port["target"])
        for name, service in services.items()
        for port in service.get("ports", ())
        if port.get("host_ip") != "127.0.0.1"
    ]
    assert exposed == [("api", 8080)]
    assert not [name for name, service in services.items() if "network_mode" in service]


def test_services_start_in_order_are_watched_and_come_back(services):
    assert services.keys() == {"migrate", *ROLES, *SERVERS}
    for name in (*ROLES, *SERVERS):
        assert services[name]["healthcheck"]["test"]
        assert (services[name]["restart"], services[name]["stop_grace_period"]) == ("unless-stopped", "30s")
    assert services["migrate"]["restart"] == "no"
    awaited = {name: how["condition"] for name, how in services["migrate"]["depends_on"].items()}
    assert awaited == dict.fromkeys(SERVERS, "service_healthy")
    for name in ROLES:
        assert services[name]["depends_on"]["migrate"]["condition"] == "service_completed_successfully"


def test_the_servers_keep_their_data(services):
    kept = {
        services[name]["image"]: [
            one["target"] for one in services[name]["volumes"] if one["type"] == "volume"
        ]
        for name in SERVERS
    }
    assert kept == {
        "postgres:18": ["/var/lib/postgresql"],
        "rabbitmq:4.2": ["/var/lib/rabbitmq"],
        "redis:8": ["/data"],
        "apache/kafka:4.1.2": [services["kafka"]["environment"]["KAFKA_LOG_DIRS"]],
    }
    assert "--maxmemory-policy noeviction --appendonly yes" in " ".join(services["redis"]["command"])


def test_each_role_gets_a_real_command_the_project_and_its_secrets(services, tmp_path):
    for name in ("migrate", *ROLES):
        service = services[name]
        assert service["command"][0] == name
        assert f"postbell {name}" in run(POSTBELL, *service["command"], "--help", cwd=tmp_path)
        (mount,) = service["volumes"]
        assert (mount["source"], mount["target"]) == (str(tmp_path / "project"), "/project")
        assert mount["read_only"]
        assert service["environment"] == services["worker"]["environment"]
    env = services["worker"]["environment"]
    assert env["POSTBELL_SECRET_KEY"] == SECRETS["POSTBELL_SECRET_KEY"]
    assert ":forpostgres@postgres:" in env["POSTBELL_DATABASE_URL"]
    assert ":forrabbitmq@rabbitmq:" in env["POSTBELL_AMQP_URL"]
    assert ":forredis@redis:" in env["POSTBELL_REDIS_URL"]
    assert "is good" in run(POSTBELL, "check", "--config", "project/postbell.yaml", cwd=tmp_path, env=env)


async def test_the_health_check_passes_only_while_its_role_runs(services, shop):
    _, _, *arguments = services["scheduler"]["healthcheck"]["test"]
    env = {"POSTBELL_METRICS_PORT": str(free_port())}

    def healthy():
        check = subprocess.run([sys.executable, *arguments], env=os.environ | env, capture_output=True)
        return check.returncode == 0

    await shop.open()
    role = shop.spawn(*services["scheduler"]["command"], **env)
    await eventually(healthy)
    await shop.terminate(role)
    assert not healthy()
