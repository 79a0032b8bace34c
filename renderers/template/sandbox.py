"""Jinja as chat templates expect it, with shortcuts for what they do most."""

from __future__ import annotations

import json
from collections.abc import Callable
from datetime import date, datetime
from functools import partial
from types import BuiltinMethodType
from typing import Any, NoReturn

import jinja2
from jinja2.runtime import Context, LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment, safe_range

from renderers.template.compiler import DICT_NAMES, Compiler, Namespace

# The sandbox allows every public attribute of these, but must guard a string's two that format.
_OPEN_TYPES = frozenset({str, Namespace, LoopContext})
_encode_json = json.JSONEncoder(ensure_ascii=False).encode


class _Sandbox(ImmutableSandboxedEnvironment):
    """Jinja's sandbox, without its checks on the attributes and calls that are always safe."""

    code_generator_class = Compiler
    namespace = Namespace  # For the compiled code, which can reach only the environment.

    def getattr(self, obj: Any, attribute: str) -> Any:
        if type(obj) is dict and attribute not in DICT_NAMES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if type(obj) in _OPEN_TYPES and not attribute.startswith(("_", "format")):
            try:
                return getattr(obj, attribute)
            except AttributeError:
                pass
        return super().getattr(obj, attribute)

    def callee(self, context: Context, obj: Any) -> Callable[..., Any]:
        """What to call in place of `obj`: itself, if that needs neither a check nor the context."""
        if type(obj) is BuiltinMethodType or type(obj) is Macro:
            return obj
        if obj is Namespace or obj is dict or obj is safe_range:
            return obj
        return partial(self.call, context, obj)


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _tojson(value: object, indent: int | None = None, **options: Any) -> str:
    if indent is None and not options:
        return _encode_json(value)
    return json.dumps(value, indent=indent, **{"ensure_ascii": False, **options})


@jinja2.pass_context
def _strftime_now(context: Context, form: str) -> str:
    """A fixed `current_date` keeps the prompt's head the same from day to day."""
    fixed = context.get("current_date")
    return (date.fromisoformat(fixed) if fixed else datetime.now()).strftime(form)


sandbox = _Sandbox(trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"])
sandbox.filters["tojson"] = _tojson
sandbox.globals.update(
    namespace=Namespace, raise_exception=_raise_exception, strftime_now=_strftime_now
)
