"""The PostgreSQL relay, between real clients and a real server."""

import asyncio
import os
import socket
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import asyncpg
import psycopg
import pytest
from helpers import PATIENCE, until
from relayed import has_heard, relayed

from llmstub.backends.postgres import PostgresRelay

INSERT = "INSERT INTO t"
SCHEMA = """
    drop schema public cascade; create schema public;
    create table t (a int unique deferrable initially deferred, b text); insert into t values (1);
    create function f() returns void language sql as 'insert into t values (8)';
    create procedure p() language sql as 'insert into t values (9)'
"""


@pytest.fixture(scope="module")
def direct(postgres_url):
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def store(postgres_url, direct):
    direct.execute(SCHEMA)
    with relayed(PostgresRelay, postgres_url) as store:
        yield store


@pytest.fixture
def client(store):
    with closing(psycopg.connect(store.url, autocommit=True)) as connection:
        yield connection


def die(client):
    with socket.socket(fileno=os.dup(client.fileno())) as connection:
        connection.shutdown(socket.SHUT_RDWR)


def is_blocked(direct):
    return direct.execute("select from pg_locks where not granted").rowcount


CASES = {
    "select * from t for update | show all | set work_mem = '8MB' | ": [],
    "insert into t values (2, 'it''s; secret') | update t set b = $x$;$x$": [INSERT, "UPDATE t"],
    "update t set b = '' where false | insert into t select 1 where false": [],
    'begin | insert into t values (2) | delete from public."t" | commit': [
        f"{INSERT}, DELETE FROM public.t"
    ],
    "begin | delete from t | rollback | begin | select 1 | commit": [],
    "begin | delete from t | select 1/0 | commit | select 1": [],
    "insert into t values (1) | begin | insert into t values (1) | commit | select 1": [],
    "begin | delete from t | commit and chain | insert into t values (2) | end": [
        "DELETE FROM t",
        INSERT,
    ],
    "begin | savepoint s | delete from t | savepoint u | rollback to s | commit": [],
    "begin | insert into t values (2) | savepoint s | delete from t | select 1/0"
    " | rollback to savepoint s | release s | commit": [INSERT],
    "merge into t using (select 2 n) s on a = n when not matched then insert values (n)": [
        "MERGE INTO t"
    ],
    "truncate t | create index on t (b) | create table u as select 1": [
        "TRUNCATE TABLE",
        "CREATE INDEX",
        "SELECT",
    ],
    "with d as (delete from t returning a) select * from d"
    " | with d as (delete from t returning a) select * from d": ["DELETE FROM t"],
    "with d as (select a from t for update skip locked) select * from d": [],
    "create table if not exists t () | create table if not exists u ()": ["CREATE TABLE"],
    "call p() | do 'begin delete from t; end' | select f()": ["CALL", "DO"],
}


@pytest.mark.parametrize("prepare", [False, True], ids=["simple", "extended"])
def test_what_counts_as_a_commit(store, client, direct, prepare):
    for script, expected in CASES.items():
        direct.execute(SCHEMA)
        for statement in script.split(" | "):
            with suppress(psycopg.DataError, psycopg.IntegrityError):
                client.execute(statement, prepare=prepare)
        assert store.taken() == expected, script


def test_several_statements_in_one_query(store, client):
    client.execute("begin; /* ; */ delete from t; commit; select ';'; insert into t values (2)")
    with pytest.raises(psycopg.DataError):
        client.execute("delete from t; select 1/0")
    assert store.taken() == ["DELETE FROM t", INSERT]


def test_a_pipeline_commits_at_each_sync(store, client):
    with client.pipeline() as pipeline:
        # Its result is awaited before any Sync is sent.
        assert client.execute("insert into t values (2) returning a").fetchone() == (2,)
        assert store.taken() == []
        client.execute("update t set b = 'x'")
        pipeline.sync()
        client.execute("delete from t")
    assert store.taken() == [f"{INSERT}, UPDATE t", "DELETE FROM t"]


def test_copy_and_large_values(store, client):
    large = os.urandom(4 << 20).hex()
    with client.cursor().copy("copy t from stdin") as copy:
        copy.write_row((2, large))
    with client.cursor().copy("copy (select b from t where a = 2) to stdout") as copy:
        assert list(copy.rows()) == [(large,)]
    assert client.execute("update t set b = %s returning b", [large]).fetchone() == (large,)
    assert store.taken() == ["COPY t", "UPDATE t"]


def test_asyncpg(store):
    async def work():
        async with asyncpg.create_pool(store.url, min_size=2, max_size=2) as pool:
            # It asks for one row, so the server never sends the command's tag.
            assert await pool.fetchval("insert into t values (2) returning a") == 2
            assert await pool.fetchval("delete from t where a = 7 returning a") is None
            await pool.executemany("insert into t values ($1)", [(3,), (4,)])
            await pool.copy_records_to_table("t", records=[(5, "")])

    asyncio.run(work())
    assert store.taken() == [INSERT, INSERT, "COPY t"]


def test_a_digest_has_no_values_ids_or_counts(store, client):
    for run, rows in ("run_0a1b", "(1, 'x')"), ("run_ff09", "(-2.5, null), (3, E'\\'y')"):
        client.execute(f"create table {run}_saves (like t); create table {run}_beats (like t)")
        client.execute(f"insert into {run}_saves values {rows}")
        client.execute(f"insert into {run}_beats values {rows}")
    assert store.commits[:3] == store.commits[3:]
    assert len({commit.digest for commit in store.commits}) == 3


def test_notifications_and_cancel_requests(store, client, direct):
    client.execute("listen news")
    direct.execute("notify news, 'hello'")
    assert [each.payload for each in client.notifies(stop_after=1)] == ["hello"]
    with ThreadPoolExecutor() as pool, direct.transaction():
        direct.execute("lock t")
        blocked = pool.submit(client.execute, "delete from t")
        until(lambda: is_blocked(direct))
        store.settle()  # It leaves a live client alone.
        assert is_blocked(direct)
        client.cancel_safe()
        assert isinstance(blocked.exception(), psycopg.errors.QueryCanceled)


def test_a_held_commit_is_in_the_store_and_unheard(store, client, direct):
    # The notice makes the server send the command's tag before it has committed.
    direct.execute("""
        create function slow() returns trigger language plpgsql as
            $$ begin raise notice 'soon'; perform pg_sleep(0.05); return null; end $$;
        create constraint trigger slow after insert on t initially deferred
            for each row execute function slow()
    """)
    store.holds = True
    client.pgconn.send_query_params(b"insert into t values (2)", [])
    until(lambda: store.commits)
    assert direct.execute("select from t").rowcount == 2
    assert not has_heard(client)
    die(client)
    store.settle()


def test_a_death_is_seen_behind_a_long_pipeline(store, client):
    def query(text):
        return b"Q" + (len(text) + 5).to_bytes(4) + text + b"\0"

    store.holds = True
    # Neither the queries nor their results fit in the sockets' buffers.
    queries = query(b"delete from t") + 32 * query(b"select '%b'" % (b"x" * (1 << 20)))
    with socket.socket(fileno=os.dup(client.fileno())) as connection:
        connection.settimeout(PATIENCE)
        connection.sendall(queries)
    die(client)
    store.settle()
    assert store.taken() == ["DELETE FROM t"]


def test_settling_waits_for_what_a_dead_client_sent(store, client, direct):
    client.pgconn.send_query(b"select pg_advisory_lock(1), pg_sleep(0.2); delete from t")
    die(client)
    store.settle()
    assert (
        direct.execute("select from t union all select from pg_locks where objid = 1").rowcount == 0
    )
    assert store.taken() == ["DELETE FROM t"]


def test_a_dead_clients_blocked_query_never_lands(store, client, direct):
    with direct.transaction():
        direct.execute("lock t")
        client.pgconn.send_query(b"delete from t")
        until(lambda: is_blocked(direct))
        die(client)
        store.settle()
        assert not is_blocked(direct)
    assert direct.execute("select from t").rowcount == 1


def test_a_client_hears_why_the_server_ended_its_session(client, direct):
    direct.execute("select pg_terminate_backend(%s, 5000)", [client.info.backend_pid])
    with pytest.raises(psycopg.errors.AdminShutdown):
        client.execute("select 1")
