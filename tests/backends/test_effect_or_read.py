"""Which requests to the effects URL are effects, and what is kept of them."""

import gzip
from contextlib import closing

import pytest
from helpers import codes, send

from llmstub.core.names import EFFECTS_PATH

FORM = {"content-type": "application/x-www-form-urlencoded"}
HASHED = {"extensions": {"persistedQuery": {"version": 1, "sha256Hash": "ab12"}}}
TWO = "query Get { a } mutation Pay($o: In = {a: 1}) { pay(o: $o) }"


def rpc(method, **params):
    return {"jsonrpc": "2.0", "id": 7, "method": method, "params": params}


@pytest.fixture
def effects_of(stub, cli):
    def post(body, headers=None, path="api", **rules):
        one = stub(script=cli.write("s.json", {"then": "fail", "effects": rules}))
        assert send(f"{one.url}{EFFECTS_PATH}/{path}", body, headers=headers).status == 200
        with closing(one):
            return one.effects

    return post


@pytest.mark.parametrize(
    ("body", "name"),
    [
        (b"grant_type=client_credentials&scope=a", None),
        ({"grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer"}, None),
        ({"grant_type": "research"}, "api"),
        ({"query": '# mutation X {\n{ a(s: "} mutation {") }'}, None),
        ({"query": 'fragment F on T { a } mutation Pay { p(s: """ " ) """) { ...F } }'}, "Pay"),
        ({"query": "mutation { first: refund(id: 1) { id } }"}, "refund"),
        ({"query": TWO, "operationName": "Get"}, None),
        ({"query": TWO, "operationName": "Pay"}, "Pay"),
        ({"query": TWO}, "api"),
        ({"query": "refund policy"}, "api"),
        ({"query": '{"status": "open"}'}, "api"),
        ({"query": "{ a }", "schedule": "daily"}, "api"),
        ([{"query": "{ a }"}, {"query": "{ b }"}], None),
        ([{"query": "{ a }"}, {"query": "mutation A { a }"}, {"query": "mutation { b }"}], "A+b"),
        (HASHED | {"operationName": "Pay"}, "Pay"),
        (HASHED | {"operationName": "Search"}, None),
        (rpc("tools/list"), None),
        ({"jsonrpc": "2.0", "id": 1, "result": {}}, None),
        (rpc("tools/call", name="pay"), "pay"),
        (rpc("tools/call", name="Search"), None),
        (rpc("resources/delete"), "api"),
        ([], "api"),
    ],
    ids=str,
)
def test_names(effects_of, body, name):
    found = effects_of(body, FORM, Search={"read": True})
    assert [effect.name for effect in found] == ([name] if name else [])


MULTIPART = (
    b'--x1\r\nContent-Disposition: form-data; name="to"\r\n\r\nme\r\n'
    b'--x1\r\nContent-Disposition: form-data; name="password"\r\n\r\nhunter2\r\n--x1--\r\n'
)
PLAIN = b'{"key": "k",  "author": "me", "token": "tok_visa", "reset_password": true}'


@pytest.mark.parametrize(
    ("body", "headers", "text"),
    [
        (PLAIN, {}, PLAIN.decode()),
        (gzip.compress(PLAIN), {"content-encoding": "gzip"}, PLAIN.decode()),
        (b"a=1&a=2&user[password]=x", FORM, '{"a":["1","2"],"user[password]":"[redacted]"}'),
        (
            MULTIPART,
            {"content-type": "multipart/form-data; boundary=x1"},
            '{"to":"me","password":"[redacted]"}',
        ),
        ({"a": [{"clientSecret": "x"}]}, {}, '{"a":[{"clientSecret":"[redacted]"}]}'),
        ({"token": "xoxb-1"}, {}, '{"token":"[redacted]"}'),
        ({"key": "sk_live_1", "a_key": "b"}, {}, '{"key":"[redacted]","a_key":"b"}'),
        (b'{"api_key": "x", "cut', {}, '{"api_key": "[redacted]", "cut'),
        (
            {"query": 'mutation{a(password:"x")}'},
            {},
            r'{"query":"mutation{a(password:\"[redacted]\")}"}',
        ),
        (rpc("tools/call", name="pay", arguments={"cents": 5}), {}, '{"cents":5}'),
        (rpc("send", to=1), {}, '{"jsonrpc":"2.0","method":"send","params":{"to":1}}'),
    ],
    ids=range(11),
)
def test_what_is_kept_of_a_body(effects_of, body, headers, text):
    assert [effect.text for effect in effects_of(body, headers)] == [text]


def test_a_large_body_keeps_its_small_fields_and_its_key(effects_of):
    def sent(file):
        call = rpc("tools/call", name="mail", arguments={"file": file, "to": "me", "ref": "r1"})
        return effects_of(call, mail={"key": "ref"})[0]

    one, other = sent("x" * 100_000), sent("x" * 100_000 + "y")
    assert (one.name, one.key, one.body["to"]) == ("mail", "r1", "me")
    assert one.body["file"] != other.body["file"] and len(one.text) < 100


def test_a_credential_that_is_the_key_or_in_the_path_is_not_kept(effects_of):
    rules = {"*": {"key": "Authorization"}}
    (effect,) = effects_of({}, {"authorization": "hunter2"}, "bot12:hunter2/send", **rules)
    assert effect.key and "hunter2" not in repr(effect)


def test_a_body_over_the_limit_is_a_problem_and_no_effect(cli):
    served = cli.serve("--max-body", 1, "--step", "reply:hi")
    url = f"{served.url}{EFFECTS_PATH}/pay"
    assert send(url, b"", headers={"content-length": "2000000"}).status == 413
    assert codes(cli.entries()[0]["problems"]) == ["request_malformed"]
