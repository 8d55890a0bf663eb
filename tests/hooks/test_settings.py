import pytest

from proxy.config.loading import load
from proxy.config.settings import ConfigError, Webhook
from proxy.runtime.hooks.receivers import receivers_of
from tests.support.processes import toml_of
from tests.support.receiver import SECRET

TABLE = {"url": "127.0.0.1:1/hooks", "secret_env": "S"}


@pytest.fixture
def file_with(tmp_path):
    def write(*webhooks):
        (tmp_path / "a.toml").write_text(toml_of({"routes": [{"upstream": "127.0.0.1:1"}], "webhooks": list(webhooks)}))
        return tmp_path / "a.toml"

    return write


@pytest.mark.parametrize(
    ("pasted", "url"),
    [
        (" Hooks.Example.com ", "https://hooks.example.com/"),
        ("https://hooks.example.com:443/a/?sig=a%2Fb+c&o=1#top", "https://hooks.example.com/a/?sig=a%2Fb+c&o=1"),
        ("localhost:9000/büro", "http://localhost:9000/b%C3%BCro"),
    ],
)
def test_an_address_is_taken_as_pasted_and_kept_out_of_the_receivers_name(pasted, url):
    webhook = Webhook(url=pasted, secret_env="S")
    assert webhook.url == url and "/" not in webhook.receiver


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ([{"url": "a.com"}], r"webhooks\[0\].secret_env: this key is required"),
        ([TABLE | {"url": "ftp://a.com"}], r"webhooks\[0\].url: write an http or https address"),
        ([TABLE | {"secret_env": "whsec_" + "Ab1" * 11}], "the name of an environment variable"),
        ([TABLE | {"events": ["response.done"]}], r"events\[0\]: .*'response.completed'"),
        ([TABLE | {"events": []}], "would send nothing"),
        ([TABLE | {"routes": ["other"]}], r"webhooks\[0\].routes: no route .* 'other'"),
        ([TABLE, TABLE], r"webhooks\[1\]: an earlier one has the same"),
    ],
)
def test_a_mistake_is_named_with_its_key(file_with, tables, said):
    with pytest.raises(ConfigError, match=said) as raised:
        load(file_with(*tables), {})
    assert "Ab1" not in str(raised.value)


@pytest.mark.parametrize("secret", ["", "hunter2", SECRET[6:], "whsec_c2hvcnQ=", f"{SECRET[:20]}é", f'"{SECRET}"'])
def test_a_secret_that_no_receiver_could_use_is_refused_and_not_shown(file_with, secret):
    with pytest.raises(ConfigError, match=r"webhooks\[0\].secret_env: the environment variable S ") as raised:
        receivers_of(load(file_with(TABLE), {}), {"S": secret})
    assert not secret or secret not in str(raised.value)


def test_a_secret_may_end_with_a_line_break(file_with):
    assert receivers_of(load(file_with(TABLE), {}), {"S": f"{SECRET}\r\n"})
