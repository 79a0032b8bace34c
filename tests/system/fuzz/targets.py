"""Each target takes a rig and a source of choices, and raises if a property fails."""

import sys
from fnmatch import fnmatch
from functools import partial

from tests.support.handwritten import HANDWRITTEN
from tests.system.fuzz.embeddings import check_embeddings
from tests.system.fuzz.files import check_file
from tests.system.fuzz.frames import check_frames
from tests.system.fuzz.openapi import PATHS
from tests.system.fuzz.outputs import check_any_parser, check_derived, check_parser, check_plain
from tests.system.fuzz.requests import APIS, check_request
from tests.system.fuzz.rig import GENERATED, PUBLISHED

TARGETS = {
    **{f"output-{name}": partial(check_parser, name) for name in GENERATED},
    "output-notations": partial(check_any_parser, tuple(HANDWRITTEN)),
    "output-derived": check_derived,
    **({"output-published": partial(check_any_parser, PUBLISHED)} if PUBLISHED else {}),
    "output-plain": check_plain,
    **{f"request-{api}": partial(check_request, api) for api in APIS},
    "request-embeddings": check_embeddings,
    "request-files": check_file,
    "websocket": check_frames,
}

if __name__ == "__main__":
    names, wanted = [*TARGETS, *PATHS], sys.argv[1:] or ["*"]
    chosen = [name for name in names if any(fnmatch(name, each) for each in wanted)]
    print("\n".join(chosen) or sys.exit(f"No target has that name. There are: {', '.join(names)}."))
