from proxy.upstream.headers import split_for_turn


def test_only_headers_known_to_be_harmless_may_be_stored():
    given = [("Traceparent", "t"), ("X-Unknown", "a"), ("x-unknown", "b"), ("Cookie", "a=1"), ("Cookie", "b=2")]
    harmless, credential = split_for_turn([*given, ("Content-Length", "5")], "sig=1")
    assert harmless == {"traceparent": "t"} and credential.headers == {"x-unknown": "a, b", "cookie": "a=1; b=2"}
    assert repr(credential) == "Credential()"
