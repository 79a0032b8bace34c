"""Limits the work of one render, since some templates take quadratic time.

The work is counted, not timed, so a busy machine refuses no more than an idle one. A step is a
pass of a loop, a call of a macro, or an item that a filter is given. Copying and searching are
far faster, so it takes many items or characters to make one step.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import jinja2
from jinja2 import nodes
from jinja2.runtime import Context
from jinja2.visitor import NodeTransformer

from renderers.conversation import ConversationTooLongError, Json
from renderers.template.sandbox import sandbox

T = TypeVar("T")

MAX_STEPS = 5_000_000
_ITEMS_A_STEP = 200
_CHARACTERS_A_STEP = 5000
_COLLECTIONS = (list, dict, tuple, range)
_CONSTANT_TIME_FILTERS = frozenset({"count", "d", "default", "first", "last", "length"})
_BUDGET = "step budget"  # With the space, no template can name it.


class _Budget:
    """The steps that one render has left."""

    def __init__(self) -> None:
        self.left = MAX_STEPS


def step_budget() -> Json:
    """The variables that a template needs for one render, once it has been made to count."""
    return {_BUDGET: _Budget()}


def count_steps(tree: nodes.Template) -> None:
    """Modify the tree so that it raises ConversationTooLongError after `MAX_STEPS`."""
    _Counter().visit(tree)


class _Counter(NodeTransformer):
    """Puts a counting filter wherever work is repeated, or grows with the size of a value."""

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        if node.test:  # It runs for the items that the body never sees, too.
            node.test = _through("count step", node.test)
        else:
            node.body.insert(0, _step())
        return node

    def visit_Macro(self, node: nodes.Macro) -> nodes.Node:
        self.generic_visit(node)
        node.body.insert(0, _step())
        return node

    def visit_Filter(self, node: nodes.Filter) -> nodes.Node:
        self.generic_visit(node)
        if node.node and node.name not in _CONSTANT_TIME_FILTERS:
            node.node = _through("count items", node.node)
        return node

    def visit_Operand(self, node: nodes.Operand) -> nodes.Node:
        self.generic_visit(node)
        if node.op in ("in", "notin") and not isinstance(node.expr, nodes.Literal):
            node.expr = _through("count copy", node.expr)
        return node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        return _through("count copy", node) if isinstance(node.arg, nodes.Slice) else node

    def visit_Add(self, node: nodes.Add) -> nodes.Node:
        self.generic_visit(node)
        # A constant shows that this is a number or a text. A text grows only in a namespace.
        return node if _adds_constant(node) else _through("count copy", node)

    def visit_Assign(self, node: nodes.Assign) -> nodes.Node:
        self.generic_visit(node)
        is_counted = isinstance(node.node, nodes.Filter) and node.node.name == "count copy"
        makes_nothing = isinstance(node.node, nodes.Const | nodes.Getattr | nodes.Name)
        if isinstance(node.target, nodes.NSRef) and not (is_counted or makes_nothing):
            node.node = _through("count copy", node.node)
        return node

    def visit_AssignBlock(self, node: nodes.AssignBlock) -> nodes.Node:
        self.generic_visit(node)
        if isinstance(node.target, nodes.NSRef):
            node.filter = _through("count copy", node.filter)
        return node


def _adds_constant(node: nodes.Node) -> bool:
    if isinstance(node, nodes.Add):
        return _adds_constant(node.right) or _adds_constant(node.left)
    return isinstance(node, nodes.Const)


def _through(counter: str, value: nodes.Node | None) -> nodes.Filter:
    """`value | counter`. With no value, it filters the text of a block."""
    return nodes.Filter(value, counter, [], [], None, None, lineno=value.lineno if value else 1)


def _step() -> nodes.Node:
    return nodes.ExprStmt(_through("count step", nodes.Const(None)), lineno=1)


@jinja2.pass_context
def _count_step(context: Context, value: T, steps: int = 1) -> T:
    budget = context.parent[_BUDGET]
    budget.left -= steps
    if budget.left < 0:
        raise ConversationTooLongError(
            f"the model's chat template takes over {MAX_STEPS} steps to render it. "
            "Send fewer messages, or fewer tool calls in one turn."
        )
    return value


def _size_counter(items_a_step: int) -> Callable[[Context, T], T]:
    """A filter that counts the size of a text or a collection, and passes any value on."""

    @jinja2.pass_context
    def count(context: Context, value: T) -> T:
        if isinstance(value, str):
            steps = len(value) // _CHARACTERS_A_STEP
        else:
            steps = len(value) // items_a_step if isinstance(value, _COLLECTIONS) else 0
        return _count_step(context, value, steps) if steps else value

    return count


sandbox.filters["count step"] = _count_step
sandbox.filters["count items"] = _size_counter(1)
sandbox.filters["count copy"] = _size_counter(_ITEMS_A_STEP)
