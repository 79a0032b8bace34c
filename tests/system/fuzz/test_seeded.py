"""Each target of `run`, on a few fixed inputs."""

import random

import pytest

from tests.system.fuzz.draw import Draw
from tests.system.fuzz.openapi import PATHS, check_api
from tests.system.fuzz.requests import statuses
from tests.system.fuzz.rig import running_rig
from tests.system.fuzz.targets import TARGETS

# These load a model, or start a process, for most inputs.
SEEDS = {"output-notations": 8, "output-derived": 3, "output-published": 2, "request-files": 40}


@pytest.fixture(scope="module")
def rig():
    with running_rig() as rig:
        yield rig


@pytest.mark.parametrize("name", TARGETS)
def test_the_properties_hold_on_seeded_inputs(rig, name):
    for seed in range(SEEDS.get(name, 120)):
        TARGETS[name](rig, Draw(random.Random(seed).randbytes(1000)))


@pytest.mark.parametrize("name", PATHS)
def test_requests_made_from_the_openapi_document_are_served_or_refused(rig, name):
    statuses.clear()
    check_api(name, rig, 0, examples=3)
    assert statuses[200] and statuses[400]
