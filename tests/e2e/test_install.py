"""The product as users get it: installed by pip or uv, with only its declared dependencies, away from the checkout."""

import asyncio
import re
import shutil
import subprocess
import venv
from urllib.parse import urljoin

import pytest

from tests.support.api import Api, scenario
from tests.support.processes import ROOT, Server, clean_environ

pytestmark = pytest.mark.timeout(600)

# pip takes several times as long as uv, so where uv is installed, both of pip's ways are left to `make soak`.
QUICKEST = ["uv", pytest.param("wheel", marks=pytest.mark.soak)] if shutil.which("uv") else ["wheel"]
WAYS = [*QUICKEST, pytest.param("git", marks=pytest.mark.soak)]


def run(*command, cwd, expect=0):
    ended = subprocess.run(list(map(str, command)), cwd=cwd, env=clean_environ(), capture_output=True, text=True)
    assert ended.returncode == expect and "Traceback" not in ended.stderr, ended.stdout + ended.stderr
    return ended.stderr


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    """A copy of the working tree, so that what is not yet committed is tested too."""
    folder = tmp_path_factory.mktemp("source")
    shutil.copytree(ROOT / "proxy", folder / "proxy")
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(ROOT / name, folder)
    return folder


@pytest.fixture(scope="module", params=WAYS)
def programs(request, source, tmp_path_factory, missing):
    """The `bin` folder of a new environment with the product in it."""
    outside = tmp_path_factory.mktemp("environment")
    venv.create(outside, symlinks=True, with_pip=request.param != "uv")
    pip = outside / "bin" / "pip"
    if request.param == "uv":
        run("uv", "pip", "install", "--python", outside, source, cwd=outside)
    elif request.param == "wheel":
        run(pip, "wheel", "--no-deps", source, cwd=outside)
        (wheel,) = outside.glob("*.whl")
        run(pip, "install", "--no-compile", wheel, cwd=outside)
    else:
        if not shutil.which("git"):
            missing("git is not installed: apt-get install git")
        author = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        for step in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Everything"]):
            run("git", *step, cwd=source)
        run(pip, "install", "--no-compile", f"git+{source.as_uri()}", cwd=outside)
    return outside / "bin"


@pytest.fixture
def command(programs):
    return [programs / "longtask-proxy"]


async def test_it_runs_the_main_job_and_serves_the_playground(command, http, tmp_path):
    installed = {"command": command, "cwd": tmp_path, "environ": {"PYTHONPATH": ""}}
    with (
        Server("simulate", "--port", 0, "--pace", 0, **installed) as agent,
        Server("serve", "--upstream", agent.url, "--port", 0, **installed) as proxy,
    ):
        api = Api(http, proxy.url)
        response = await (await api.stream(**scenario())).final()
        assert (response["status"], response["longtask"]["segments"]) == ("completed", 3)
        page = await api.request("GET", "/playground/")
        linked = re.findall(r'(?:src|href)="([\w./-]+\.(?:js|css))"', await page.text())
        assert page.status == 200 and linked
        for name in linked:
            assert (await http.get(urljoin(str(page.url), name))).status == 200, name


async def test_a_script_runs_a_long_task_with_no_server(programs, simulator, tmp_path):
    script = (
        "import json, sys, urllib.request, proxy\n"
        "assert 'site-packages' in proxy.__file__\n"
        "with proxy.start(sys.argv[1]) as gateway:\n"
        "    reply = urllib.request.urlopen(gateway.url + '/v1/responses', json.dumps({'input': 'Why?'}).encode())\n"
        "    assert json.load(reply)['longtask']['segments'] == 3\n"
    )
    assert await asyncio.to_thread(run, programs / "python", "-I", "-c", script, simulator.url, cwd=tmp_path) == ""
    assert not list(tmp_path.iterdir())


@pytest.mark.soak
async def test_a_jupyter_kernel_runs_it_from_a_wheel(source, simulator, tmp_path):
    programs = tmp_path / "environment" / "bin"

    def install_and_run():
        venv.create(programs.parent, symlinks=True, with_pip=True)
        run(programs / "pip", "wheel", "--no-deps", source, cwd=tmp_path)
        run(programs / "pip", "install", "--no-compile", *tmp_path.glob("*.whl"), "ipykernel", "openai", cwd=tmp_path)
        run(programs / "python", "-I", ROOT / "tests" / "embedded" / "notebook.py", simulator.url, cwd=tmp_path)

    await asyncio.to_thread(install_and_run)
    for task in ("interrupted", "left open"):
        assert (await simulator.wait(task, "cancelled"))["cancels"] == 1


def test_no_file_of_the_package_is_left_out(source, programs):
    def files(package):
        return {each.relative_to(package) for each in package.rglob("*.*") if each.suffix != ".pyc"}

    (installed,) = programs.parent.glob("lib/*/site-packages/proxy")
    assert files(installed) == files(source / "proxy")


def test_a_missing_extra_is_named(command, tmp_path):
    serve = (*command, "serve", "--port", 0, "--upstream", "127.0.0.1:1")
    assert "postgres extra" in run(*serve, "--store", "postgresql://127.0.0.1:1/none", cwd=tmp_path, expect=1)
    (tmp_path / "a.toml").write_text(
        '[[routes]]\nmatch = "*"\ncredentials = "databricks"\n[auth]\nidentity = "databricks"\nallow = ["ann"]'
    )
    assert "databricks extra" in run(*serve, "--config", "a.toml", cwd=tmp_path, expect=2)
