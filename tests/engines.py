"""Each SQL engine that `toSQL` writes for, as a function from rows and an expression to values."""

import contextlib
import getpass
import os
import shutil
import socket
import sqlite3
import subprocess
import tempfile
import time
from pathlib import Path

import duckdb
import numpy as np
import pyarrow as pa
from pyspark.sql import functions as F
lazy import psycopg
lazy import pymysql

TYPES = {"double": "DOUBLE PRECISION", "int64": "BIGINT", "bool": "BOOLEAN", "string": "TEXT"}
TYPES |= {
    "date32[day]": "DATE",
    "timestamp[us]": "TIMESTAMP(6)",
    "timestamp[us, tz=UTC]": "TIMESTAMPTZ",
}
# MySQL's own timestamps begin in 1970.
MYSQL_TYPES = TYPES | {name: "DATETIME(6)" for name in TYPES if name.startswith("timestamp")}


def in_spark(spark):
    def run(rows, sql):
        found = spark.createDataFrame(rows).orderBy("row").select(F.expr(sql)).collect()
        return np.array(found, float).ravel()

    return run


def in_duckdb(rows, sql):
    found = duckdb.from_arrow(rows).query("t", f"SELECT {sql} FROM t ORDER BY row").fetchall()
    return np.array(found, float).ravel()


def through(connection, quote, mark, is_mysql=False):
    """For a connection of Python's database interface."""

    def name(text):
        return quote + text.replace(quote, 2 * quote) + quote

    def stored(value):
        if isinstance(value, float) and is_mysql and not np.isfinite(value):
            return None
        if is_mysql and hasattr(value, "tzinfo"):
            value = value.replace(tzinfo=None)
        return value.isoformat() if hasattr(value, "isoformat") else value

    def run(rows: pa.Table, sql):
        cursor = connection.cursor()
        types = MYSQL_TYPES if is_mysql else TYPES
        columns = ", ".join(f"{name(field.name)} {types[str(field.type)]}" for field in rows.schema)
        cursor.execute("DROP TABLE IF EXISTS t")
        cursor.execute(f"CREATE TABLE t ({columns})")
        insert = f"INSERT INTO t VALUES ({', '.join([mark] * rows.num_columns)})"
        cursor.executemany(insert, [[*map(stored, row.values())] for row in rows.to_pylist()])
        cursor.execute(f"SELECT {sql} FROM t ORDER BY {name('row')}")
        return np.array(cursor.fetchall(), float).ravel()

    return run


@contextlib.contextmanager
def sqlite():
    with contextlib.closing(sqlite3.connect(":memory:")) as connection:
        yield through(connection, '"', "?")


@contextlib.contextmanager
def postgres():
    programs = max(Path("/usr/lib/postgresql").glob("*/bin"), default=None)
    initdb, server = (shutil.which(n) or programs / n for n in ("initdb", "postgres"))
    with _folder() as (folder, user, port):
        options = "--username=test", "--auth=trust", "--encoding=UTF8", "--locale=C.UTF-8"
        subprocess.run([initdb, folder / "data", *options], check=True, user=user, cwd=folder)
        command = [server, "-D", folder / "data", "-h", "127.0.0.1", "-p", port, "-k", folder]
        address = {"host": "127.0.0.1", "port": port, "user": "test", "dbname": "postgres"}
        with _serving(
            command, user, folder, lambda: psycopg.connect(**address, autocommit=True)
        ) as c:
            yield through(c, '"', "%s")


@contextlib.contextmanager
def mysql():
    server = shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")
    with _folder() as (folder, user, port):
        options = f"--datadir={folder}", f"--socket={folder}/socket", f"--port={port}"
        command = [
            server,
            "--no-defaults",
            *options,
            "--bind-address=127.0.0.1",
            "--skip-grant-tables",
        ]
        address = {"host": "127.0.0.1", "port": int(port), "autocommit": True}
        with _serving(command, user, folder, lambda: pymysql.connect(**address)) as connection:
            connection.cursor().execute("CREATE DATABASE scores CHARACTER SET utf8mb4")
            connection.select_db("scores")
            yield through(connection, "`", "%s", is_mysql=True)


@contextlib.contextmanager
def _folder():
    """A server's folder, its user, who may not be root, and a free port."""
    user = "nobody" if getpass.getuser() == "root" else None
    with tempfile.TemporaryDirectory() as folder:
        if user:
            shutil.chown(folder, user)
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = str(probe.getsockname()[1])
        yield Path(folder), user, port


@contextlib.contextmanager
def _serving(command, user, folder, connect):
    with subprocess.Popen(command, user=user, cwd=folder) as server:
        try:
            for _ in range(300):
                with contextlib.suppress(psycopg.OperationalError, pymysql.OperationalError):
                    connection = connect()
                    break
                time.sleep(0.1)
            with connection:
                yield connection
        finally:
            server.terminate()
