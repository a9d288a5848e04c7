"""The README's programs and the example run as they stand."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parent.parent


def test_the_first_program_runs_alone_and_the_others_go_on_from_it(url, sql):
    first, *others = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)
    for program in [first, "".join([first, *others])]:
        sql.execute("DROP SCHEMA IF EXISTS respool CASCADE")
        environment = os.environ | {"RESPOOL_URL": url}
        printed = subprocess.check_output(
            [sys.executable, "-c", program], env=environment, text=True
        )
        assert printed == "Mailing c-17 a receipt for 4200 cents\n"


def test_the_example_is_rewound_while_it_runs(url, sql, command_line):
    def shop(*arguments):
        command = [sys.executable, ROOT / "example/shop.py", *arguments]
        environment = os.environ | {"RESPOOL_URL": url}
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True)

    for cents in ["100", "250"]:
        with shop("order", "c-17", cents) as order:
            assert order.wait() == 0
    command_line("group", "create", "orders", "totals")
    with shop("mail") as mailer, shop("total") as totals:
        try:
            mails = [mailer.stdout.readline() for _ in range(2)]
            for group, flags in [("mailer", ["--suppress-effects"]), ("totals", [])]:
                command_line("group", "verify", "orders", group, "--wait", "1m")
                moved = command_line(
                    "rewind", "orders", group, "--to=earliest", "--yes", "--json", *flags
                )
                assert json.loads(moved)["repeat"] == 2
                command_line("group", "verify", "orders", group, "--wait", "1m")
        finally:
            mailer.terminate()
            totals.terminate()
        assert (mailer.wait(), totals.wait(), mailer.stdout.read()) == (0, 0, "")
    assert mails == [f"To c-17: thank you for {cents} cents\n" for cents in [100, 250]]
    assert sql.execute("SELECT * FROM totals").fetchall() == [("c-17", 350)]
