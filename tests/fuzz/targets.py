"""Each target takes a rig and a source of choices, and raises if a property fails."""

import sys
from functools import partial

from tests.fuzz.openapi import PATHS
from tests.fuzz.outputs import check_parser, check_plain
from tests.fuzz.requests import APIS, check_request
from tests.fuzz.rig import GENERATED

TARGETS = {
    **{f"output-{name}": partial(check_parser, name) for name in GENERATED},
    "output-plain": check_plain,
    **{f"request-{api}": partial(check_request, api) for api in APIS},
}

if __name__ == "__main__":
    names, wanted = [*TARGETS, *PATHS], tuple(sys.argv[1:]) or ""
    chosen = [name for name in names if name.startswith(wanted)]
    print("\n".join(chosen) or sys.exit(f"No target begins so. There are: {', '.join(names)}."))
