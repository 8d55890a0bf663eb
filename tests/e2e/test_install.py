"""The product as users get it: installed by pip, with only its declared dependencies, away from the checkout."""

import re
import shutil
import subprocess
import sys
from urllib.parse import urljoin

import pytest

from tests.support.api import Api, scenario
from tests.support.processes import ROOT, Server, clean_environ

pytestmark = pytest.mark.timeout(600)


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


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """One environment for both ways to install, since fetching the dependencies is the slow part."""
    folder = tmp_path_factory.mktemp("environment")
    run(sys.executable, "-m", "venv", folder, cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="module", params=["wheel", "git"])
def command(request, source, programs, missing):
    pip, outside = programs / "pip", programs.parent
    if request.param == "wheel":
        run(pip, "wheel", "--no-deps", source, cwd=outside)
        (target,) = outside.glob("*.whl")
    else:
        if not shutil.which("git"):
            missing("git is not installed: apt-get install git")
        author = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
        for step in (["init"], ["add", "."], [*author, "commit", "--no-verify", "-m", "Everything"]):
            run("git", *step, cwd=source)
        target = f"git+{source.as_uri()}"
    run(pip, "install", "--no-compile", target, cwd=outside)
    yield [programs / "longtask-proxy"]
    run(pip, "uninstall", "--yes", "longtask-proxy", cwd=outside)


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


def test_no_file_of_the_package_is_left_out(command, source, programs):
    def files(package):
        return {each.relative_to(package) for each in package.rglob("*.*") if each.suffix != ".pyc"}

    (installed,) = programs.parent.glob("lib/*/site-packages/proxy")
    assert files(installed) == files(source / "proxy")


def test_a_missing_extra_is_named(command, tmp_path):
    serve = (*command, "serve", "--port", 0, "--upstream", "127.0.0.1:1")
    assert "postgres extra" in run(*serve, "--store", "postgresql://127.0.0.1:1/none", cwd=tmp_path, expect=1)
    (tmp_path / "a.toml").write_text('[[routes]]\nmatch = "*"\ncredentials = "databricks"')
    assert "databricks extra" in run(*serve, "--config", "a.toml", cwd=tmp_path, expect=2)
