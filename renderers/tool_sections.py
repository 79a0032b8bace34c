"""Has a template remember what it wrote of a list of tools, which clients send on every turn.

A section is a loop over `tools`, or a macro that takes them. Its text follows from the variables
that it names, so it is kept under their values. If one of them is not plain data, such as a
namespace that the section may change, the clock or another macro, the section runs every time.
"""

from __future__ import annotations

import secrets
import sys
from collections.abc import Callable

from jinja2 import Undefined, nodes

from renderers.memo import Memo

_texts: Memo[str] = Memo(8 << 20, sys.getsizeof)
_CONSTANT = frozenset({"dict", "namespace", "raise_exception", "range"})
_OF_THE_MACRO = frozenset({"caller", "kwargs", "varargs"})  # A call block would have its own.


def remember_tool_sections(node: nodes.Node) -> None:
    """Changes a template's tree in place."""
    if isinstance(node, nodes.Macro) and any(map(_is_tools, node.args)):
        node.body = _remembered(node.body)
        return
    for _, children in node.iter_fields():
        for at, child in enumerate(children if isinstance(children, list) else ()):
            if isinstance(child, nodes.For) and _is_tools(child.iter):
                (children[at],) = _remembered([child])
            elif isinstance(child, nodes.Stmt):
                remember_tool_sections(child)


def _is_tools(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Name) and node.name == "tools"


def _remembered(body: list[nodes.Node]) -> list[nodes.Node]:
    """`body`, as {% call recall(SECTION, VARIABLE, ...) %}body{% endcall %}."""
    tree = nodes.Template(body)
    names = {node.name for node in tree.find_all(nodes.Name)} - _CONSTANT
    names |= {node.name for node in tree.find_all(nodes.NSRef)}
    if names & _OF_THE_MACRO:
        return body
    section = nodes.Const(secrets.token_hex(8))
    values = [section, *(nodes.Name(name, "load") for name in sorted(names))]
    call = nodes.Call(nodes.ImportedName(f"{__name__}.recall"), values, [], None, None)
    return [nodes.CallBlock(call, [], [], body).set_lineno(1)]


def recall(*values: object, caller: Callable[[], str]) -> str:
    return _texts.get([() if type(value) is Undefined else (value,) for value in values], caller)
