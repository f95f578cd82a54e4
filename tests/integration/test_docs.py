"""The manual agrees with the program."""

import re
import subprocess
import sys
from pathlib import Path

from support import LENS, lens

ROOT = Path(__file__).parent.parent.parent


def test_rules_page_is_current():
    generated = subprocess.check_output([sys.executable, ROOT / "scripts" / "rules_page.py", LENS], text=True)
    assert generated == (ROOT / "docs" / "rules.md").read_text(), "run scripts/rules_page.py"


def test_every_rule_is_explained():
    rules = lens("rules").report["rules"]
    assert rules and [r["id"] for r in rules if not (r["summary"] and r["explanation"] and r["advice"])] == []


def test_links_lead_somewhere():
    pages = [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]
    prose = {page: re.sub(r"```.*?```", "", page.read_text(), flags=re.S) for page in pages}
    links = [(page, link) for page, text in prose.items() for link in re.findall(r"\]\(([^):#]+)[^):]*\)", text)]
    assert links and [(page.name, link) for page, link in links if not (page.parent / link).exists()] == []
