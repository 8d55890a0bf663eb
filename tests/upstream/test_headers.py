import pytest

from proxy.upstream.headers import redacted, split_for_turn


def test_only_headers_known_to_be_harmless_may_be_stored():
    given = [("Traceparent", "t"), ("X-Unknown", "a"), ("x-unknown", "b"), ("Cookie", "a=1"), ("Cookie", "b=2")]
    harmless, credential = split_for_turn([*given, ("Content-Length", "5")], "sig=1")
    assert harmless == {"traceparent": "t"} and credential.headers == {"x-unknown": "a, b", "cookie": "a=1; b=2"}
    assert repr(credential) == "Credential()"


@pytest.mark.parametrize(
    "headers",
    [
        {"authorization": "Bearer s3cr3t=="},
        {"authorization": "bearer  s3cr3t=="},
        {"authorization": "Basic s3cr3t=="},
        {"cookie": "a=1; session=s3cr3t=="},
        {"x-api-key": "s3cr3t=="},
    ],
)
def test_a_quoted_secret_is_redacted_however_it_was_sent(headers):
    assert redacted("1 Bearer s3cr3t== is wrong", headers) == "1 Bearer [redacted] is wrong"
