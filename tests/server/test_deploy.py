import shutil
import subprocess
import textwrap

import pytest

from benchmarks.service.processes import ROOT, ZMQ
from guidance.client import Credentials
from guidance.pipeline.choices import anchored
from guidance.server.config import configure, read_rooms
from guidance.server.room import Room
from tests.server.rig import Spy, listening


@pytest.fixture
def deploy(tmp_path):
    folder = shutil.copytree(ROOT / "deploy", tmp_path / "deploy", ignore=shutil.ignore_patterns("secrets"))
    subprocess.check_call([folder / "make-secrets.sh", folder / "secrets"])
    return folder


def test_the_script_run_again_renews_only_what_was_deleted(deploy):
    def secrets():
        return {path.name: path.read_bytes() for path in (deploy / "secrets").rglob("*") if path.is_file()}

    before = secrets()
    (deploy / "secrets/token").unlink()
    subprocess.check_call([deploy / "make-secrets.sh", deploy / "secrets"])
    assert len(before) == 10 and [name for name, value in secrets().items() if value != before[name]] == ["token"]


def test_the_containers_configurations_are_accepted_as_safe(deploy):
    embedded = (deploy / "kubernetes.yaml").read_text().partition("guidance.toml: |\n")[2].partition("---")[0]
    (deploy / "embedded.toml").write_text(textwrap.dedent(embedded))
    for path in (deploy / "embedded.toml", deploy / "compose/guidance.toml"):
        assert not all(url.on_loopback for url in configure(read_rooms(path)[0]).publish)


@pytest.mark.parametrize("name", ["lab1", "lab2"])
async def test_each_example_room_starts_with_the_secrets_that_the_script_makes(deploy, name):
    values = read_rooms(deploy / "guidance.toml")[1][name]
    configure(values)
    on_loopback = {"source": ZMQ, "publish": [ZMQ, "https://127.0.0.1:0"], "state": "state"}
    keys = Credentials(deploy / "secrets/server.key", deploy / "secrets/clients/display.key_secret")
    config = anchored(configure(values | on_loopback), deploy)
    async with Room(config, tracker=Spy()) as room, listening(room.published[0], keys) as heard:
        assert heard.of("status")[0]["room"] == name
