"""The conformance graphs, exported for three platforms and reloaded in a fresh process."""

import json
import random
import re
import subprocess
import sys
from pathlib import Path

import pytest

import lower
from ir.formats import ciphercore
from tests.ir.formats.ciphercore.corpus import read_cases

pytestmark = pytest.mark.filterwarnings("ignore:an artifact cannot print")

STEMS = ("core", "wide", "tables", "library", "extra")
DEFECTS_WE_MEND = ("quirk/low64/", "quirk/LongDivision/")
SLICES = 12


def runnable(stem):
    return [case for case in read_cases(stem) if not case["name"].startswith(DEFECTS_WE_MEND)]


def check(cases, folder):
    for number, case in enumerate(cases):
        context = ciphercore.loads(json.dumps(case["context"]))
        lower.export(context, folder / f"{number}.lowered", platforms=["cpu", "cuda", "tpu"])
        (folder / f"{number}.json").write_text(json.dumps(case["inputs"]))
    command = [sys.executable, "-m", "tests.lower.artifacts.reload_cases", str(folder)]
    finished = subprocess.run(command, cwd=Path(__file__).parents[3], capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    outcomes = json.loads(finished.stdout)
    assert [case["name"] for number, case in enumerate(cases) if not agrees(outcomes[str(number)], case)] == []


def agrees(outcome, case):
    if "error" in case:
        return isinstance(outcome, str) and re.search(r"graph \d+, node \d+", outcome)
    return json.dumps(outcome, sort_keys=True) == json.dumps(case["expected"], sort_keys=True)


def test_a_sample(tmp_path):
    generator = random.Random(0)
    failing = [case for stem in STEMS for case in runnable(stem) if "error" in case]
    check(
        [*(c for stem in STEMS for c in generator.sample(runnable(stem), 3)), *generator.sample(failing, 3)], tmp_path
    )


@pytest.mark.slow
@pytest.mark.parametrize("part", range(SLICES))
def test_all(part, tmp_path):
    check([case for stem in STEMS for case in runnable(stem)][part::SLICES], tmp_path)


@pytest.mark.slow
@pytest.mark.parametrize("part", range(2))
def test_mpc(part, tmp_path):
    check(runnable("mpc")[part::2], tmp_path)
