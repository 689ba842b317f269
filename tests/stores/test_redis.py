"""The Redis relay, between a real client and a real server."""

import os
import subprocess
from contextlib import ExitStack, suppress

import pytest
import redis
import servers
from helpers import connect, read_until, rest_of, until
from relayed import has_heard, relayed

from llmstub.backends import resp
from llmstub.backends.redis import RedisRelay
from llmstub.core.errors import UsageError


@pytest.fixture
def direct(redis_url):
    with redis.Redis.from_url(redis_url) as client:
        client.flushall()
        yield client


@pytest.fixture
def store(redis_url, direct):
    with relayed(RedisRelay, redis_url) as store:
        yield store


@pytest.fixture(params=[2, 3], ids=["RESP2", "RESP3"])
def client(store, request):
    with redis.Redis.from_url(store.url, protocol=request.param) as client:
        yield client


def logged_in(store):
    connection = connect(store)
    connection.sendall(f"AUTH {servers.PASSWORD}\r\n".encode())
    read_until(connection, b"+OK\r\n")
    return connection


CASES = {
    "get k | hgetall h | publish news x | del k | lpop l | zpopmin z | blpop l 0.01": [],
    "set k 1 nx | set k 2 nx | setnx k 3 | lpush k x": ["SET"],
    "set k 1 get | set k 2 nx get | set j 1 xx get | getset i 1": ["SET", "GETSET"],
    "hset h f 1 | hset h f 2 | incrby n 0": ["HSET", "HSET", "INCRBY"],
    "multi | set k 1 | get k | del j | rpush l x | exec": ["SET, RPUSH"],
    "multi | set k 1 | discard | multi | get k | exec | multi | set k 1 | nonsense | exec": [],
    "eval return 0 | eval_ro return 0 | evalsha 00 0": ["EVAL"],
    "xgroup create s g 0 mkstream | xreadgroup group g c streams s > | xautoclaim s g c 0 0"
    " | xreadgroup group g c streams s 0 | xadd s * f v | xreadgroup group g c streams s >": [
        "XGROUP CREATE",
        "XADD",
        "XREADGROUP",
    ],
}


def test_what_counts_as_a_commit(store, client, direct):
    connection = client.connection_pool.get_connection()
    for script, expected in CASES.items():
        direct.flushall()
        for command in script.split(" | "):
            connection.send_command(*command.split())
            with suppress(redis.ResponseError):
                connection.read_response()
        assert store.taken() == expected, script


def test_pipelines_and_large_values(store, client):
    large = os.urandom(4 << 20)
    pipeline = client.pipeline(transaction=False).rpush("l", large).get("k").blpop("l").set("k", 1)
    assert pipeline.execute()[2][1] == large
    assert store.taken() == ["RPUSH", "BLPOP", "SET"]


@pytest.mark.parametrize("protocol", [2, 3])
def test_inline_commands_and_pushes_keep_replies_in_step(store, direct, protocol):
    with logged_in(store) as client:
        client.sendall(b"HELLO %d\r\n\r\nSUBSCRIBE a b\r\n" % protocol)
        read_until(client, b"b\r\n:2\r\n")
        direct.publish("a", "hello")
        client.sendall(
            b"PING\r\nUNSUBSCRIBE\r\nRPUSH l message\nLRANGE l 0 1\nDEL k\nINCRBY n 77\n"
        )
        assert b"hello" in read_until(client, b":77\r\n")
    assert store.taken() == ["RPUSH", "INCRBY"]


def test_values_are_read_alike_however_they_are_cut():
    data = b"|1\r\n+a\r\n:1\r\n*3\r\n$4\r\n\r\n\r\n\r\n%1\r\n$0\r\n\r\n$-1\r\n*0\r\n-ERR\r\n"
    whole, reader = [value for value, _ in resp.Reader().feed(data)], resp.Reader()
    assert [value for byte in data for value, _ in reader.feed(bytes([byte]))] == whole
    assert [(value.kind, len(value.items)) for value in whole] == [(b"*", 3), (b"-", 0)]


def test_a_digest_tells_keys_apart_but_not_their_ids(store, client):
    for run in "run_0a1b", "run_ff09":
        client.set(f"{run}:state", run)
        client.set(f"{run}:heartbeat", run)
    assert store.commits[:2] == store.commits[2:]
    assert store.commits[0] != store.commits[1]


def test_a_login_that_may_not_list_the_commands(redis_url, direct):
    direct.execute_command("acl", "setuser", "few", "on", ">p@ss", "~*", "+@all", "-command")
    url = "redis://few:p%40ss@" + redis_url.partition("@")[2]
    with relayed(RedisRelay, url) as store, redis.Redis.from_url(store.url) as client:
        client.set("k", 1)
        assert client.get("k") == b"1"
        assert store.taken() == ["SET"]


def test_no_byte_of_a_held_reply_is_heard(store, direct):
    direct.rpush("l", bytes(1 << 20))
    store.holds = True
    with logged_in(store) as client:
        client.sendall(b"LPOP l\r\n")
        until(lambda: store.commits)
        assert not has_heard(client)
    store.settle()


def test_a_dead_clients_blocking_pop_takes_nothing(store, direct):
    with logged_in(store) as client:
        client.sendall(b"BLPOP l 0\r\n")
        until(lambda: direct.info()["blocked_clients"])
    store.settle()
    direct.rpush("l", "x")
    assert direct.llen("l") == 1


def test_a_cluster_is_refused():
    with (
        servers.redis("--cluster-enabled", "yes", "--cluster-port", servers.free_port()) as url,
        relayed(RedisRelay, url) as store,
    ):
        with pytest.raises(redis.exceptions.RedisClusterException):
            redis.RedisCluster.from_url(store.url)
        assert "Cluster or Sentinel" in store.relay.complaint.message


def test_a_server_that_insists_on_tls(tmp_path):
    key, certificate, port = tmp_path / "key", tmp_path / "certificate", servers.free_port()
    create = ["openssl", "req", "-x509", "-newkey", "ed25519", "-nodes", "-subj", "/CN=test"]
    subprocess.run([*create, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    options = ["--tls-port", port, "--tls-key-file", key, "--tls-cert-file", certificate]
    with (
        servers.redis(*options, "--tls-auth-clients", "no"),
        pytest.raises(UsageError, match="may insist on TLS"),
        relayed(RedisRelay, f"redis://127.0.0.1:{port}"),
    ):
        pass


def test_a_store_that_goes_down():
    with ExitStack() as server, relayed(RedisRelay, server.enter_context(servers.redis())) as store:
        with logged_in(store) as client:
            server.close()
            assert rest_of(client) == b""
        with connect(store) as client:
            assert rest_of(client) == b""
