"""These tests run against the installed package, on the server in RESPOOL_TEST_URL.

How members behave is in the table of scenarios that all languages share, in respool-lab.
"""

import os
import secrets
import subprocess

import psycopg
import pytest
from psycopg.conninfo import make_conninfo

import respool


@pytest.fixture
def url():
    server, name = os.environ["RESPOOL_TEST_URL"], f"python_{secrets.token_hex(6)}"
    with psycopg.connect(server, autocommit=True) as connection:
        connection.execute(f"CREATE DATABASE {name}")
        yield make_conninfo(server, dbname=name)
        connection.execute(f"DROP DATABASE {name} WITH (FORCE)")


@pytest.fixture
def client(url):
    with respool.connect(url) as client:
        yield client


@pytest.fixture
def orders(client):
    orders = client.stream("orders")
    orders.register()
    return orders


@pytest.fixture
def sql(url):
    with psycopg.connect(url, autocommit=True) as connection:
        yield connection


@pytest.fixture
def command_line(url):
    def run(*arguments):
        command = ["respool", "--url", url, *arguments]
        return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout

    return run
