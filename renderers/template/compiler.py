"""Compiles the look-ups that templates do most to plain Python.

Jinja sends every `a.b` and every call through the sandbox, which is much of the cost of a render.
The code written here first tests an object's exact type. It does a look-up itself only if the
sandbox allows it on every object of that type, and leaves all others to the sandbox. For example,
`message['role']` becomes:

    t['role'] if type(t := message) is dict and 'role' in t else environment.getitem(t, 'role')
"""

from __future__ import annotations

from keyword import iskeyword
from typing import Any

import jinja2.utils
from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame

DICT_NAMES = frozenset(dir(dict))
# The attributes that change nothing and give out nothing internal, each with its type.
_SAFE_ATTRIBUTES = {
    **dict.fromkeys(["get", "items", "keys", "values"], "dict"),
    **dict.fromkeys(["endswith", "lstrip", "rstrip", "split", "startswith", "strip"], "str"),
    **dict.fromkeys(["first", "index", "index0", "last", "nextitem", "previtem"], "LoopContext"),
}


class Namespace(jinja2.utils.Namespace):
    """Jinja's namespace, with ordinary attributes, which take no Python code to read."""

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.__dict__ = dict(*args, **kwargs) if args else kwargs

    def __setitem__(self, name: str, value: Any) -> None:
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return f"<Namespace {self.__dict__!r}>"


class Compiler(CodeGenerator):
    """Jinja's code generator, with shortcuts for keys, namespaces, safe attributes and calls."""

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        name = node.attr
        key = repr(name)
        t = self.temporary_identifier()
        otherwise = f"environment.getattr({t}, {key})"
        if name in _SAFE_ATTRIBUTES:
            self.write(f"({t}.{name} if type({t} := ")
            self.visit(node.node, frame)
            self.write(f") is {_SAFE_ATTRIBUTES[name]} else {otherwise})")
        elif name in DICT_NAMES or name.startswith("_"):
            super().visit_Getattr(node, frame)
        else:
            is_set = f"type({t}) is environment.namespace and {key} in {t}.__dict__"
            otherwise = f"{t}.__dict__[{key}] if {is_set} else {otherwise}"
            self._write_key(t, node.node, key, otherwise, frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Const) and isinstance(node.arg.value, str):
            key = repr(node.arg.value)
            t = self.temporary_identifier()
            self._write_key(t, node.node, key, f"environment.getitem({t}, {key})", frame)
        else:
            super().visit_Getitem(node, frame)

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        has_keyword = any(iskeyword(argument.key) for argument in node.kwargs)
        if forward_caller or has_keyword or node.dyn_args or node.dyn_kwargs:
            super().visit_Call(node, frame, forward_caller=forward_caller)
            return
        self.write("environment.callee(context, ")
        self.visit(node.node, frame)
        self.write(")(")
        for argument in [*node.args, *node.kwargs]:
            self.visit(argument, frame)
            self.write(", ")
        self.write(")")

    def _write_key(self, t: str, owner: nodes.Expr, key: str, otherwise: str, frame: Frame) -> None:
        """Write code that keeps `owner` in `t`, and reads the key if that is a dict that has it."""
        self.write(f"({t}[{key}] if type({t} := ")
        self.visit(owner, frame)
        self.write(f") is dict and {key} in {t} else {otherwise})")
