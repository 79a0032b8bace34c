"""Responses' kinds of tool, as the plain functions that a model sees, and back again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from gateway.api.free_form import free_form_tool
from gateway.api.history import function_tool
from gateway.api.responses_types import Member, ToolSpec
from gateway.errors import invalid
from renderers.conversation import Tool

SEARCH = "tool_search"


class Target(NamedTuple):
    """A tool as the client knows it. `kind` is function, custom or tool_search."""

    kind: str
    name: str
    namespace: str | None = None


def joined(namespace: str | None, name: str) -> str:
    """Some formats allow no dot in a name."""
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def is_served(spec: Member) -> bool:
    """The others are hosted: OpenAI would run them itself."""
    if spec.type == SEARCH:
        return spec.execution == "client"
    return spec.type in ("function", "custom", "namespace")


class Toolbox:
    def __init__(self) -> None:
        self._targets: dict[str, Target] = {}

    def add(self, specs: Sequence[ToolSpec], place: str) -> list[tuple[Tool, bool]]:
        """Each function in `specs`, and whether it waits for a search."""
        found = []
        for at, spec in enumerate(specs):
            namespace = spec.name if spec.type == "namespace" else None
            for member in (spec.tools or ()) if namespace else (spec,):
                if is_served(member):
                    tool = self._tool(member, namespace, f"{place}[{at}]")
                    found.append((tool, bool(member.defer_loading)))
        return found

    def target(self, name: str) -> Target:
        """A model may follow prose that names a member bare, or after a dot."""
        if known := self._targets.get(name):
            return known
        fits = [t for t in self._targets.values() if name in (t.name, f"{t.namespace}.{t.name}")]
        return fits[0] if len(fits) == 1 else Target("function", name)

    def _tool(self, spec: Member, namespace: str | None, place: str) -> Tool:
        own_name = SEARCH if spec.type == SEARCH else spec.name
        if own_name is None:
            raise invalid(f"{place} needs a name beside its type, not inside an object.", place)
        name, target = joined(namespace, own_name), Target(spec.type, own_name, namespace)
        if self._targets.setdefault(name, target) != target:
            raise invalid(
                f"{place} and another tool are both shown as {name!r}. Rename one.", place
            )
        if spec.type == "custom":
            return free_form_tool(name, spec.description, spec.format)
        return function_tool(name, spec.description, spec.parameters, spec.strict)
