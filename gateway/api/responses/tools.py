"""Responses' kinds of tool, as the plain functions that a model sees, and back again."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gateway.api.common.custom_tools import custom_tool, to_client_form
from gateway.api.common.history import function_tool
from gateway.api.common.hosted_tools import check_left_out, hosted_refusal
from gateway.api.responses.builtin_tools import BUILT_IN, as_sent_back, built_in_tool
from gateway.api.responses.protocol import Environment, Member, ToolSpec
from gateway.errors import invalid
from renderers.conversation import Call, Tool

SEARCH = "tool_search"
MAX_NAMESPACE = 256  # Characters. The prompt repeats it for each member.


class Target(Struct, frozen=True, gc=False):
    """A tool as the client knows it. `kind` is its type, such as function or shell."""

    kind: str
    name: str
    namespace: str | None = None


def joined(namespace: str | None, name: str) -> str:
    """The name that the model sees for a tool in a namespace. Some formats allow no dot."""
    return f"{namespace.removesuffix('__')}__{name}" if namespace else name


def is_served(spec: Member) -> bool:
    """Whether the client runs this tool. OpenAI would run any other itself."""
    if spec.type == SEARCH:
        return spec.execution == "client"
    if spec.type in BUILT_IN:
        place = spec.environment
        return (place.type if isinstance(place, Environment) else place) in (None, "local")
    return spec.type in ("function", "custom", "namespace")


def own_name(kind: str, name: str | None) -> str | None:
    """A tool's name. Those that have none are named for their type."""
    return kind if kind == SEARCH or kind in BUILT_IN else name


def _introduced(member: Member, namespace: str | None, introduction: str | None) -> Member:
    """The member, with its namespace's description after its own."""
    if not introduction:
        return member
    shared = f"About all {joined(namespace, '*')} tools: {introduction}"
    return replace(member, description="\n\n".join(filter(None, [member.description, shared])))


class ToolNameMap:
    """Maps the function names that the model sees back to the client's tools."""

    def __init__(self) -> None:
        self._targets: dict[str, Target] = {}
        self._loosely: dict[str, set[Target]] = {}
        self._hosted: str | None = None  # The type of a tool that was left out.

    def add(
        self,
        specs: Sequence[ToolSpec],
        param: str,
        is_shown: Callable[[str, bool], bool] = lambda *_: True,
    ) -> list[Tool]:
        """The functions in `specs` that are shown, by their names and whether they are deferred."""
        found = []
        for at, spec in enumerate(specs):
            namespace = spec.name if spec.type == "namespace" else None
            if namespace and len(namespace) > MAX_NAMESPACE:
                message = f"{param}[{at}] has a name of over {MAX_NAMESPACE} characters."
                raise invalid(f"{message} Shorten it.", f"{param}[{at}]")
            # Prompts have no place for it, so it is said once, by the first member that they show.
            introduction = spec.description if namespace else None
            for member in (spec.tools or ()) if namespace else (spec,):
                if not is_served(member):
                    self._leave_out(member, f"{param}[{at}]")
                    continue
                tool = self._tool(
                    _introduced(member, namespace, introduction), namespace, f"{param}[{at}]"
                )
                if is_shown(tool.name, bool(member.defer_loading)):
                    found.append(tool)
                    introduction = None
        return found

    def check_any_served(self) -> None:
        """Refuse a request whose every tool was left out."""
        if self._hosted is not None and not self._targets:
            raise hosted_refusal(self._hosted, "tools")

    def target(self, name: str) -> Target:
        """The tool that a call names. A model may drop its namespace, or join it with a dot."""
        if known := self._targets.get(name):
            return known
        fits = self._loosely.get(name, ())
        return next(iter(fits)) if len(fits) == 1 else Target("function", name)

    def to_client_form(self, generated: Call, received: Call) -> Call:
        target = self.target(generated.name)
        if target.kind in BUILT_IN:
            generated = as_sent_back(target.kind, generated)
        return replace(
            to_client_form(generated, received), name=joined(target.namespace, target.name)
        )

    def _leave_out(self, spec: Member, param: str) -> None:
        marks = (spec.name, spec.parameters, spec.function, spec.input_schema)
        check_left_out(spec.type, any(mark is not None for mark in marks), param)
        self._hosted = spec.type

    def _tool(self, spec: Member, namespace: str | None, param: str) -> Tool:
        short_name = own_name(spec.type, spec.name)
        if short_name is None:
            raise invalid(f"{param} needs a name beside its type, not inside an object.", param)
        if spec.type == "namespace":
            raise invalid(f"{param} has a namespace inside it. Move that to the top level.", param)
        if namespace and spec.type in BUILT_IN:
            raise invalid(f"{param} has {spec.type} inside it. Move that to the top level.", param)
        name = joined(namespace, short_name)
        target = Target(spec.type, short_name, namespace)
        if self._targets.setdefault(name, target) != target:
            raise invalid(
                f"{param} and another tool are both shown as {name!r}. Rename one.", param
            )
        if namespace:
            for loose in (short_name, f"{namespace}.{short_name}"):
                self._loosely.setdefault(loose, set()).add(target)
        if spec.type in BUILT_IN:
            return built_in_tool(spec)
        if spec.type == "custom":
            return custom_tool(name, spec.description, spec.format)
        return function_tool(name, spec.description, spec.parameters, spec.strict)
