import contextlib
import json
import os
import tempfile
import threading
from pathlib import Path

import numpy as np
import psycopg
import pyarrow as pa
import pytest
import sqlalchemy as sa

import tfsynth
from tests.examples import run_examples
from tests.tables.previews import preview_table
from tests.tables.streams import assert_same_stream, numbered
from tfsynth import SQL, Sample
from tfsynth.tables.backends.postgres import PostgresTable
from tfsynth.tables.kinds import open_table

ROWS = 3000
FRAME = numbered(ROWS)


@pytest.fixture
def execute(postgres):
    """Runs statements; the table ``t`` holds ``FRAME``, stored backwards."""
    with psycopg.connect(postgres, autocommit=True) as connection:
        connection.execute(
            "DROP SCHEMA public CASCADE; CREATE SCHEMA public; "
            "CREATE TABLE t (row int PRIMARY KEY, half numeric(9, 1), odd bool, kind text)"
        )
        with connection.cursor().copy("COPY t FROM STDIN (FORMAT csv)") as copy:
            copy.write(FRAME[::-1].to_csv(index=False, header=False))
        yield connection.execute


@pytest.fixture(scope="module")
def expected():
    return Sample(FRAME, holdout=0.1)


@pytest.mark.parametrize(
    ("preparation", "table", "key"),
    [
        ("SELECT 1", "t", None),
        ("SELECT 1", "public.t", "half"),
        ("SELECT 1", "SELECT *, row::text AS note FROM t WHERE kind LIKE '%';", "row"),
        ("SELECT 1", "SELECT * FROM t ORDER BY row", None),
        ("CREATE TABLE plain AS SELECT * FROM t ORDER BY row", "plain", None),
        ("CREATE VIEW seen AS SELECT * FROM t", "seen", "row"),
        ("CREATE MATERIALIZED VIEW kept AS SELECT * FROM t", "kept", "row"),
    ],
)
def test_the_stream_is_that_of_a_frame(postgres, execute, expected, preparation, table, key):
    execute(preparation)
    for buffer in ("1MB", 1):
        options = {"label": "kind", "features": [0, 1, 2], "holdout": 0.1, "buffer": buffer}
        assert_same_stream(Sample(SQL(postgres, table, key=key), **options), expected)


def test_keys_with_gaps_and_cells_of_every_type(postgres, execute):
    execute(
        "CREATE TABLE wide AS SELECT row::bigint * row - 5 AS id, row::smallint AS small, "
        "(half / 7)::real AS single, half::float8 / 3 AS double, half, NULLIF(odd, true) AS odd, "
        "NULLIF(row, 1) AS holed, current_date AS day, gen_random_uuid() AS uid, "
        "'{\"a\": 1}'::json AS doc, ARRAY[1, 2] AS list, NULL::int AS nothing, kind FROM t"
    )
    sql, wanted = SQL(postgres, "wide", key="id"), np.array([0, 1, 2, 2999])
    table, whole = open_table(sql), preview_table(sql, ROWS)
    packed = ["double", "id", "single", "half", "small", "kind"]
    for columns in (table.schema.names, packed, [*packed, "odd", "holed"]):
        taken = pa.concat_tables(table.take(wanted, columns))
        assert taken.to_pydict() == whole.take(wanted).select(columns).to_pydict()
    assert taken["holed"].to_pylist() == [0, None, 2, 2999]
    assert taken["double"].to_pylist() == [0, 0.5 / 3, 1 / 3, 1499.5 / 3]
    with pytest.raises(ValueError, match=r"row 1 \(id = -4\), column 'holed' has no value"):
        Sample(sql, features=["holed"])


def test_a_scan_by_pages_loses_no_row(postgres, execute, monkeypatch):
    monkeypatch.setattr(PostgresTable, "_keys_per_query", lambda *_: 1000)
    execute("UPDATE t SET half = NULL WHERE row = 1999")
    table = open_table(SQL(postgres, "t"))
    found = pa.concat_tables(table.scan(["kind", "half", "odd"])).to_pydict()
    expected = FRAME[["kind", "half", "odd"]].to_dict("list")
    expected["half"][1999] = None
    assert found == expected


def test_names_are_quoted_and_a_query_cannot_write(postgres, execute):
    execute('CREATE TABLE "T""; DROP TABLE t; --" AS SELECT row AS "a%s :b""", odd AS "Y" FROM t')
    for buffer in ("1MB", 1):
        source = Sample(SQL(postgres, 'T"; DROP TABLE t; --', key='a%s :b"'), buffer=buffer)
        assert source.records(0, ROWS)[1].sum() == ROWS / 2
    execute("CREATE SEQUENCE counter")
    with pytest.raises(ValueError, match="read-only transaction"):
        Sample(SQL(postgres, "SELECT nextval('counter'), odd FROM t"))


@pytest.mark.parametrize(
    "change",
    [
        "UPDATE t SET half = half + 0.1 WHERE row = 7",
        "UPDATE t SET half = 1.5 - half WHERE row IN (1, 2)",
        "DELETE FROM t WHERE row = 7",
        "DELETE FROM t WHERE row = 7; INSERT INTO t VALUES (9999, 3.5, true, 'setosa')",
    ],
)
def test_a_changed_table_is_an_error_but_other_writes_are_not(postgres, execute, change):
    table, rows = open_table(SQL(postgres, "t")), np.array([0, 2000])
    before = list(table.take(rows, ["half"]))
    execute("CREATE TABLE metrics AS SELECT 1; UPDATE t SET half = half")
    execute("VACUUM FULL t")
    assert list(table.take(rows, ["half"])) == before
    execute(change)
    with pytest.raises(RuntimeError, match="has changed since it was opened"):
        list(table.take(rows, ["half"]))


def test_a_lost_connection_is_tried_again(postgres, execute, expected):
    source, killed = Sample(SQL(postgres, "t"), holdout=0.1, buffer=1), []
    waiting = (
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    )

    def kill_whoever_waits(locker):
        with contextlib.closing(locker):
            for _ in range(600):
                killed.extend(execute(waiting).fetchall())
                if killed:
                    break
                execute("SELECT pg_sleep(0.1)")

    locker = psycopg.connect(postgres)
    locker.execute("LOCK TABLE t")
    killer = threading.Thread(target=kill_whoever_waits, args=[locker])
    killer.start()
    assert_same_stream(source, expected)
    killer.join()
    assert killed


def test_a_password_is_in_no_recipe_display_or_error(postgres, execute, expected):
    url = sa.make_url(postgres).set(password="hunter2")
    source = Sample(SQL(url, "t"), holdout=0.1)
    recipe = json.dumps(source.get_config())
    shown = [recipe, repr(source), source._repr_html_()]
    for wrong in (SQL(url, "absent"), SQL(url.set(database="absent"), "t"), SQL(url, "SELECT (")):
        with pytest.raises((ValueError, ConnectionError)) as error:
            Sample(wrong)
        shown.append(str(error.value))
    assert "hunter2" not in "".join(shown)
    assert_same_stream(tfsynth.from_config(json.loads(recipe)), expected)


def test_the_examples_of_the_manual(postgres, execute):
    execute("CREATE TABLE orders AS SELECT row AS id, half AS price, odd AS returned FROM t")
    run_examples("docs/tables.md", "postgres", {"postgresql://ann@db.example/shop": postgres})


@pytest.mark.parametrize("name", ["outside", "parted"])
def test_a_foreign_table_that_changes_is_noticed(postgres, execute, name):
    with tempfile.NamedTemporaryFile("w") as file:
        os.chmod(file.name, 0o644)
        execute(
            "CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw; "
            "CREATE TABLE parted (id int, x int) PARTITION BY RANGE (id); "
            "CREATE FOREIGN TABLE outside PARTITION OF parted DEFAULT SERVER files "
            f"OPTIONS (filename '{file.name}', format 'csv')"
        )
        Path(file.name).write_text("1,5\n2,6\n")
        tables = [open_table(SQL(postgres, name, key=key)) for key in ("id", None)]
        for table in tables:
            assert pa.concat_tables(table.scan(["x"]))["x"].to_pylist() == [5, 6]
        Path(file.name).write_text("1,5\n2,7\n")
        for table in tables:
            with pytest.raises(RuntimeError, match="has changed"):
                list(table.scan(["x"]))


def test_converting_keeps_every_value(postgres, execute):
    execute(
        "CREATE TABLE v (id int8 PRIMARY KEY, sum numeric, tags int[], at timestamptz, doc jsonb);"
        f"INSERT INTO v VALUES ({2**60 + 1}, {10**25}.10, '{{}}', '1970-01-01 01:00:01+01', NULL),"
        """(1, NULL, '{4,5}', NULL, '{"a": true}')"""
    )
    batch = next(iter(tfsynth.read(tfsynth.convert(SQL(postgres, "v"), "t.tfrecord"))))
    assert batch.pop("id").numpy().tolist() == [1, 2**60 + 1]
    assert {name: values.to_list() for name, values in batch.items()} == {
        "sum": [[], [b"%d.10" % 10**25]],
        "tags": [[4, 5], []],
        "at": [[], [10**6]],
        "doc": [[b'{"a": true}'], []],
    }
