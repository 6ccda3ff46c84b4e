"""The driver under Airflow's own database: locks as on PostgreSQL, and nothing carried across a fork."""

import multiprocessing
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
from sqlalchemy import Column, Integer, MetaData, Table, create_engine, select
from sqlalchemy.exc import OperationalError

from loadstone.airflow_home.settings import with_our_dialect

COUNTER = Table("counter", MetaData(), Column("n", Integer))
FORK = multiprocessing.get_context("fork")


@pytest.fixture
def file(tmp_path):
    with closing(sqlite3.connect(tmp_path / "airflow.db")) as database:
        database.executescript("pragma journal_mode = wal; create table counter (n); insert into counter values (0)")
    return tmp_path / "airflow.db"


@pytest.fixture
def engine(file):
    made = create_engine(with_our_dialect(f"sqlite:///{file}"))
    yield made
    made.dispose()


def count_under_a_row_lock(connection):
    connection.execute(COUNTER.update().values(n=connection.scalar(select(COUNTER).with_for_update()) + 1))


def count_in_a_savepoint(connection):
    with connection.begin_nested():
        connection.execute(COUNTER.update().values(n=connection.scalar(select(COUNTER)) + 1))


@pytest.mark.parametrize("count", [count_under_a_row_lock, count_in_a_savepoint])
def test_writers_that_read_first_neither_fail_nor_lose_an_update(engine, count):
    def work(_):
        for _ in range(50):
            with engine.begin() as connection:
                count(connection)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    with engine.connect() as connection:
        assert connection.scalar(select(COUNTER)) == 200


def test_a_released_savepoint_is_rolled_back_with_its_transaction(engine):
    with engine.connect() as connection:
        count_in_a_savepoint(connection)
        connection.rollback()
        assert connection.scalar(select(COUNTER)) == 0


def test_a_result_left_unread_does_not_keep_its_connection_from_writing(engine):
    with engine.begin() as reader:
        unread = reader.execute(select(COUNTER).union_all(select(COUNTER)))
        with engine.begin() as other:
            count_under_a_row_lock(other)
        count_under_a_row_lock(reader)
        assert (unread.all(), reader.scalar(select(COUNTER))) == ([(0,), (0,)], 2)


def test_a_writer_gives_up_in_the_end_and_a_reader_never_waits(engine, monkeypatch):
    monkeypatch.setattr("loadstone.airflow.sqlite.connection.LONGEST_WAIT", 0.1)
    with engine.begin() as holder, engine.connect() as other:
        count_under_a_row_lock(holder)
        assert other.scalar(select(COUNTER)) == 0
        with pytest.raises(OperationalError, match="another writer has held it"):
            count_under_a_row_lock(other)


def test_what_a_forked_service_writes_outlives_its_parents_connection(engine, file):
    """With an inherited connection, the child held no lock, and the parent deleted the log that it was writing to."""
    has_connected, parent_has_closed, has_written, has_looked = (FORK.Event() for _ in range(4))

    def service():
        inherited = engine.pool  # noqa: F841 - as in a process whose garbage has not been collected yet
        engine.dispose(close=False)
        with engine.connect() as connection:
            connection.scalar(select(COUNTER))
            has_connected.set()
            parent_has_closed.wait(60)
            count_under_a_row_lock(connection)
            connection.commit()
            has_written.set()
            has_looked.wait(60)

    with engine.connect() as connection:
        connection.scalar(select(COUNTER))
    (child := FORK.Process(target=service)).start()
    try:
        assert has_connected.wait(60)
        engine.dispose()
        parent_has_closed.set()
        assert has_written.wait(60)
        with engine.connect() as connection:
            assert connection.scalar(select(COUNTER)) == 1
    finally:
        has_looked.set()
        child.join()


def test_a_fork_inside_a_transaction_can_neither_end_it_nor_connect(engine):
    def child(connection):
        connection.close()
        engine.dispose(close=False)
        with pytest.raises(OperationalError, match="was forked"):
            engine.connect()

    with engine.begin() as connection:
        count_under_a_row_lock(connection)
        (process := FORK.Process(target=child, args=[connection])).start()
        process.join()
    with engine.begin() as connection:
        count_under_a_row_lock(connection)
        assert (process.exitcode, connection.scalar(select(COUNTER))) == (0, 2)
