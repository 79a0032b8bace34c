"""Reference models and golden cases, which are kept outside the repository."""

import json
import os
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"
FAMILIES = """kimi-k3 kimi-k2-instruct kimi-k2-thinking kimi-k2.6 muse-glimmer qwen3 qwen3.5 glm-4.7
minimax-m2 deepseek-v3.1 deepseek-v4 gpt-oss""".split()  # noqa: SIM905

# In CI these tests run regardless, so that missing data is a failure. GitHub never has the data.
_IS_NEEDED = os.environ.get("XTML_TESTS_NEED_SHARED") and not os.environ.get("GITHUB_ACTIONS")
needs_shared = pytest.mark.skipif(
    not (SHARED.is_dir() or _IS_NEEDED),
    reason="needs the reference models and cases in ../shared",
)


def cases(family, kind):
    lines = (SHARED / "cases" / family / f"{kind}.jsonl").read_bytes().splitlines()
    return [json.loads(line) for line in lines]


def captures(route):
    found = {path.stem: json.loads(path.read_bytes()) for path in SHARED.glob("wire/clients/*")}
    return {name: sent for name, sent in sorted(found.items()) if route in sent["path"]}
