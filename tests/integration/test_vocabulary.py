"""Rule ids stand once, in the SDK."""

import re
from pathlib import Path

import yaml

ROOT = Path(__file__).parents[2]
HEADER = ROOT / "sdk/include/lens/vocabulary/rules.hpp"
IDS = dict(re.findall(r'char\* (\w+) = "(.+?)";', HEADER.read_text()))


def test_each_constant_is_named_after_a_bundled_rule():
    configs = [yaml.safe_load(path.read_text()) for path in ROOT.glob("configs/*.yaml")]
    bundled = {rule for config in configs for rule in config.get("rules", {})}
    assert IDS and set(IDS.values()) <= bundled
    assert all(name == rule.replace("-", "_") for name, rule in IDS.items())


def test_no_other_source_spells_one():
    folders = ("core", "plugins", "sdk", "examples")
    sources = {path for folder in folders for path in (ROOT / folder).rglob("*.[ch]pp")}
    spelled = {(path, rule) for path in sources for rule in IDS.values() if f'"{rule}"' in path.read_text()}
    assert spelled == {(HEADER, rule) for rule in IDS.values()}
