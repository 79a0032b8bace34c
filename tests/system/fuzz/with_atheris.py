"""Searches one target with atheris. Arguments: the target, then libFuzzer's own. See `run`."""

import sys

import atheris

name = sys.argv.pop(1)
guides = ["parsers", "families"]
if not name.startswith("output"):
    guides += ["renderers", "gateway"]
# Health checks run by the clock, so they would pass for an input's doing.
with atheris.instrument_imports(guides, exclude=["gateway.fleet.pool", "gateway.fleet.worker"]):
    from tests.support.handwritten import HANDWRITTEN
    from tests.support.shared import SHARED
    from tests.system.fuzz.draw import Draw
    from tests.system.fuzz.rig import GENERATED, REFERENCE, SHORT, running_rig
    from tests.system.fuzz.targets import TARGETS

with running_rig((*GENERATED, *HANDWRITTEN, *[SHORT] * 6) + REFERENCE * SHARED.is_dir()) as rig:
    atheris.Setup(sys.argv, lambda data: TARGETS[name](rig, Draw(data)))
    atheris.Fuzz()
