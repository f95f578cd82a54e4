"""Prints docs/rules.md from what `lens rules` says: python scripts/rules_page.py build/bin/lens > docs/rules.md"""

import json
import subprocess
import sys
import textwrap
from typing import Any

INTRODUCTION = """\
# Rules

Errors are for what is proven, or next to impossible in a healthy model. Suspicion is a warning, a curiosity is info.
`lens rules ID` prints the same text with the rule's definition, and [the config](config.md) changes any of them.
`scripts/rules_page.py` generates this page.
"""


def section(rule: dict[str, Any]) -> str:
    params = ", ".join(f"`{name}` {value:g}" for name, value in rule["params"].items())
    labelled = {"Known false alarms": rule["false_alarms"], "What to do": rule["advice"], "Parameters": params}
    paragraphs = [rule["explanation"], *(f"**{label}:** {text}" for label, text in labelled.items() if text)]
    wrapped = [textwrap.fill(text, 120, break_long_words=False, break_on_hyphens=False) for text in paragraphs if text]
    return "\n\n".join([f"## {rule['id']}", *wrapped]) + "\n"


def page(lens: str) -> str:
    rules = json.loads(subprocess.check_output([lens, "rules", "--json", "-"]))["rules"]
    rows = [f"| [`{r['id']}`](#{r['id']}) | {r['severity']} | {r['summary'].rstrip('.')} |\n" for r in rules]
    table = "".join(["| Rule | Severity | Fires when |\n|---|---|---|\n", *rows])
    return "\n".join([INTRODUCTION, table, *map(section, rules)])


if __name__ == "__main__":
    sys.stdout.write(page(sys.argv[1]))
