"""The schema's name, and the script that installs it."""

import re
from importlib.resources import files

from respool._errors import Error
from respool._transactions import Transaction, run_script

VERSION = 2
DEFAULT_NAME = "respool"


class Schema:
    """All SQL is written for `respool`, and adapted to any other name."""

    def __init__(self, name: str) -> None:
        if not re.fullmatch(r"(?!pg_)[a-z0-9_]{1,63}", name):
            raise Error(
                "invalid_name",
                f"{name!r} cannot be the name of the schema",
                "Use up to 63 lower-case ASCII letters, digits and underscores.",
            )
        self.name = name

    def qualify(self, sql: str) -> str:
        return sql if self.name == DEFAULT_NAME else sql.replace("respool.", f'"{self.name}".')

    def script(self, *, upgrade: bool) -> str:
        script = files("respool").joinpath("schema.sql").read_text("utf-8")
        script = script.replace("{version}", str(VERSION if upgrade else 0))
        return self.qualify(script.replace("{name}", self.name))


def check_version(version: int, oldest_client: int) -> None:
    if not oldest_client <= VERSION <= version:
        raise Error(
            "schema_mismatch",
            f"the schema has version {version} and serves clients from version {oldest_client} "
            f"on; this client has version {VERSION}",
            "Migrate the schema." if version < VERSION else "Upgrade respool in this program.",
        )


def migration_sql(schema: str = DEFAULT_NAME) -> str:
    """One statement that installs or upgrades the schema, for a migration tool of your own."""
    return Schema(schema).script(upgrade=True)


def migrate_within(connection: Transaction, schema: str = DEFAULT_NAME) -> None:
    """Installs or upgrades the schema on your connection, as a step of your own migration."""
    run_script(connection, migration_sql(schema))
