import pytest

from proxy.config.loading import VARIABLES, load
from proxy.config.settings import ConfigError

ROUTE = '[[routes]]\nupstream = "example.com"\n'
OWN = 'credentials = "token"\ntoken_env = "T"\nmatch = "mas-*"\n'


@pytest.fixture
def loaded(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def load_from(text=ROUTE, environ=None, **flags):
        path = (tmp_path / "a.toml").relative_to(tmp_path)
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load(path, environ or {}, **flags)

    return load_from


@pytest.mark.parametrize(
    ("flag", "read", "spell"),
    [
        ("host", lambda settings: settings.server.host, "host{}".format),
        ("port", lambda settings: str(settings.server.port), str),
        ("store", lambda settings: settings.store.url, "sqlite:///{}.db".format),
        ("upstream", lambda settings: settings.routes[0].upstream, "https://host{}".format),
    ],
)
def test_flags_beat_variables_which_beat_the_file(loaded, flag, read, spell):
    text = '[server]\nhost = "host1"\nport = 1\n[store]\nurl = "sqlite:///1.db"\n[[routes]]\nupstream = "host1"'
    variable = f"LONGTASK_{flag.upper()}"
    assert read(loaded(text, {variable: ""}, **{flag: None})) == spell(1)
    assert read(loaded(text, {variable: spell(2)})) == spell(2)
    assert read(loaded(text, {variable: spell(2)}, **{flag: spell(3)})) == spell(3)


def test_a_long_variable_beats_the_short_one_that_the_image_sets(loaded):
    assert loaded(environ={"LONGTASK_SERVER_PORT": "9000", "LONGTASK_PORT": "8080"}).server.port == 9000


def test_the_upstream_flag_keeps_the_rest_of_a_single_route(loaded):
    (route,) = loaded("[[routes]]\nrecover = 2", upstream="other.com").routes
    assert (route.upstream, route.recover) == ("https://other.com", 2)
    with pytest.raises(ConfigError, match=r"--upstream: .* single"):
        loaded(ROUTE * 2, upstream="other.com")


def test_every_variable_reaches_its_setting():
    given = {
        "SERVER_HOST": ("::1", "::1"),
        "SERVER_PORT": ("1", 1),
        "SERVER_HEARTBEAT": ("0.5", 0.5),
        "SERVER_DRAIN": ("0", 0),
        "SERVER_MAX_TURNS": (" 7 ", 7),
        "SERVER_MCP_WAIT": ("9", 9),
        "SERVER_PLAYGROUND": ("False", False),
        "SERVER_METRICS_PORT": ("2", 2),
        "SERVER_CORS_ORIGINS": ("https://a.com, https://b.com,", ["https://a.com", "https://b.com"]),
        "SERVER_ALLOWED_HOSTS": ("a.com", ["a.com"]),
        "SERVER_RELAY_PATHS": (",", []),
        "STORE_URL": ("postgres://db/x", "postgres://db/x"),
        "STORE_KEEP_EVENTS": ("5", 5),
        "STORE_KEEP_TURNS": ("6", 6),
        "STORE_SCHEMA": ("mine", "mine"),
        "STORE_KEY_ENV": ("STORE_KEYS", "STORE_KEYS"),
        "STORE_PASSWORD_COMMAND": ("cat a,b", "cat a,b"),
        "AUTH_IDENTITY": ("header", "header"),
        "AUTH_TOKEN_HEADER": ("X-Token", "X-Token"),
        "AUTH_HEADER": ("X-User", "X-User"),
        "AUTH_TRUSTED_PROXIES": ("10.1.2.3/8", ["10.0.0.0/8"]),
        "AUTH_ADMINS": ("ann", ["ann"]),
        "AUTH_OPERATORS": ("bob", ["bob"]),
        "AUTH_ALLOW": ("ann,bob", ["ann", "bob"]),
    }
    environ = {f"LONGTASK_{name}": text for name, (text, _) in given.items()}
    settings = load(None, environ, upstream="example.com").model_dump(by_alias=True)
    others = {"HOST", "PORT", "STORE", "UPSTREAM", "AUTH_WORKSPACE"}
    assert set(VARIABLES) - set(environ) == {f"LONGTASK_{name}" for name in others}
    named = load(None, {"LONGTASK_AUTH_WORKSPACE": "a.com/browse?o=1#x"}, upstream="example.com").auth.named_workspace
    assert named == ("https://a.com", "1")
    for name, (_, value) in given.items():
        section, key = name.lower().split("_", 1)
        assert settings[section][key] == value


def test_a_mistyped_variable_is_refused(loaded):
    with pytest.raises(ConfigError, match=r"LONGTASK_AUTH_ALOW: .* did you mean LONGTASK_AUTH_ALLOW"):
        loaded(environ={"LONGTASK_AUTH_ALOW": "ann"})
    with pytest.raises(ConfigError, match="routes and keys in a file"):
        loaded(environ={"LONGTASK_ROUTES_RECOVER": "1"})


def test_a_secrets_variable_and_those_that_kubernetes_sets_are_not_settings(loaded):
    text = ROUTE + OWN.replace('"T"', '"LONGTASK_ROUTE_TOKEN"') + '[auth]\nidentity = "databricks"\nallow = ["ann"]'
    environ = {"LONGTASK_ROUTE_TOKEN": "x"}
    for service in ("LONGTASK", "LONGTASK_SERVER", "LONGTASK_STORE"):
        environ |= {f"{service}_PORT": "tcp://10.0.0.1:80", f"{service}_PORT_80_TCP_ADDR": "10.0.0.1"}
        environ |= {f"{service}_SERVICE_HOST": "10.0.0.1", f"{service}_SERVICE_PORT_HTTP": "80"}
    assert loaded(text, environ) == loaded(text)


@pytest.mark.parametrize("data", [b"\xef\xbb\xbf" + ROUTE.encode(), ROUTE.replace("\n", "\r\n"), ROUTE.strip()])
def test_a_file_as_editors_save_it_reads_the_same(loaded, data):
    assert loaded(data) == loaded(ROUTE)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (ROUTE.encode("utf-16"), "save it as UTF-8"),
        ("[[routes]]\nupstream = example.com", "not valid TOML: Invalid value (at line 2"),
        (ROUTE.replace("= ", "=\u00a0"), "column 11); retype the no-break space"),
        (ROUTE + "name = \u201cmain\u201d", "retype the left double quotation mark"),
        ("", "there is no route"),
        ('upstream = "example.com"', "unknown key 'upstream'; it belongs under [[routes]]"),
        (ROUTE + "port = 9000", "routes[0]: unknown key 'port'; it belongs under [server]"),
        (ROUTE + "stall-after = 5", "did you mean stall_after?"),
        (ROUTE.replace("routes", "route"), "did you mean routes?"),
        ('[routes]\nupstream = "example.com"', "routes: this should be a list"),
        ('[[routes]]\nname = "a"', "routes[0].upstream: this key is required"),
        (ROUTE + 'stall_after = "4m"', "routes[0].stall_after: write a plain number of seconds"),
        (ROUTE + "stall_after = 0", "greater than 0"),
        (ROUTE + "retry_for = nan", "finite"),
        (ROUTE + "recover = true", "recover takes a number"),
        (ROUTE + "[server]\nmetrics_port = true", "metrics_port takes a number"),
        (ROUTE + "[server]\nmetrics_port = 8080", "metrics_port is the same as port"),
        (ROUTE + 'long_task = "on"', 'write true, false or "client"'),
        (ROUTE + 'question_tools = "ask"', "question_tools: this should be a list"),
        (ROUTE + 'mode = "relay"\nrecover = 1', 'recover does not apply with mode = "relay"'),
        (ROUTE + 'token_env = "T"', 'token_env applies only with credentials = "token"'),
        (ROUTE + 'profile = "p"', 'profile applies only with credentials = "databricks"'),
        (ROUTE + 'credentials = "token"', "needs token_env"),
        (ROUTE + 'credentials = "databricks"', "needs match"),
        (ROUTE + OWN.replace('"T"', '"$T"'), "the name of an environment variable"),
        (ROUTE + OWN, "would lend its credential to anyone"),
        (ROUTE + OWN + '[auth]\nidentity = "databricks"', "would lend its credential"),
        (ROUTE + ROUTE, "two routes are named 'supervisor'"),
        (ROUTE + ROUTE + 'name = "b"', "route 'b' is never used"),
        (ROUTE + ROUTE + 'name = "b"\nmatch = "trial"', "route 'b' is never used"),
        (ROUTE + 'match = "mas-*"\n' + ROUTE + 'name = "b"\nmatch = "mas-eu-*"', "route 'b' is never used"),
        (ROUTE + 'match = "*-eu"\n' + ROUTE + 'name = "b"\nmatch = "mas-*-eu"', "route 'b' is never used"),
        (ROUTE + 'match = "*"\n' + ROUTE + 'name = "b"\nmatch = "mas-*"', "route 'b' is never used"),
        (ROUTE + '[store]\nurl = "longtask.db"', "store.url: write sqlite:///FILE"),
        (ROUTE + '[store]\nschema = "a"', "only with a postgresql:// url"),
        (ROUTE + '[server]\ncors_origins = ["*"]', "cors_origins[0]: write each origin in full"),
        (ROUTE + '[server]\nallowed_hosts = ["*.a.com"]', "allowed_hosts[0]: write each host name in full"),
        (ROUTE + '[auth]\nidentity = "header"', "needs trusted_proxies"),
        (ROUTE + '[auth]\nidentity = "header"\ntrusted_proxies = ["nginx"]', "an IP address or a network"),
        (ROUTE + '[auth]\nidentity = "keys"', "needs keys"),
        (ROUTE + '[auth]\nheader = "X-User"', 'header applies only with identity = "header"'),
        (ROUTE + '[auth]\ntoken_header = "Authorization: Bearer"', "the header's name alone"),
        (ROUTE + '[auth]\nidentity = "token"\nadmins = ["ann"]', "gives callers names"),
        (ROUTE + '[auth]\nallow = ["ann"]', "need callers with names"),
    ],
)
def test_a_mistake_names_the_file_and_the_fix(loaded, text, said):
    with pytest.raises(ConfigError) as refused:
        loaded(text)
    assert str(refused.value).startswith("a.toml: ") and said in str(refused.value)


@pytest.mark.parametrize(
    ("first", "second", "name"),
    [
        ("", "databricks*", "databricks-llama"),
        ("", "databricks-*", "databricks-llama"),
        ("", "*", "databricks-llama"),
        ('match = "mas-?"', "mas-*", "mas-1a2b"),
        ('match = "mas-"', "mas-*", "mas-1a2b"),
    ],
)
def test_a_route_that_an_earlier_one_leaves_some_names_to_gets_them(loaded, first, second, name):
    assert loaded(f'{ROUTE}{first}\n{ROUTE}name = "b"\nmatch = "{second}"').route_for(name).name == "b"


def test_a_broken_rule_between_keys_names_the_variable_that_had_a_say(loaded):
    with pytest.raises(ConfigError, match=r"a\.toml, LONGTASK_AUTH_IDENTITY: auth: .* needs trusted_proxies"):
        loaded(environ={"LONGTASK_AUTH_IDENTITY": "header"})


@pytest.mark.parametrize(
    "text",
    [
        ROUTE + '[store]\nurl = "mysql://ann:SECRET@db/x"',
        ROUTE.replace("example.com", "https://ann:SECRET@example.com"),
        ROUTE.replace("example.com", "https://ann:SECRET"),
        ROUTE + OWN.replace('"T"', f'"dapi{"0" * 32}SECRET"'),
    ],
)
def test_a_message_never_quotes_a_secret(loaded, text):
    with pytest.raises(ConfigError) as refused:
        loaded(text)
    assert "SECRET" not in str(refused.value)
