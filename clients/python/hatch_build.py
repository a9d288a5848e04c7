"""Puts the schema's files together, as the Rust library's build does."""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

INCLUDE = "\\ir "


class SchemaHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        folder = Path(self.root, "../../crates/respool/sql")
        # A source archive has the result already.
        if not folder.is_dir():
            return

        def read(name: str) -> str:
            return (folder / name).read_text("utf-8")

        steps = "".join(
            (read(line.removeprefix(INCLUDE)) if line.startswith(INCLUDE) else line) + "\n"
            for line in read("steps.sql").splitlines()
        )
        script = read("install.sql").replace("{steps}", steps)
        Path(self.root, "src/respool/schema.sql").write_text(script, "utf-8")
