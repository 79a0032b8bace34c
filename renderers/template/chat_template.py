"""Runs a model's Jinja template so that only the template can write a control token.

At load, each control token's spelling in the template's own text is replaced by a stand-in that
holds a secret and the id. Clients' strings go through untouched, and the result is split at the
stand-ins. Hiding spellings in clients' strings instead would miss those that a template completes.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Iterator, Mapping

import jinja2
from jinja2 import nodes

from renderers.conversation import THINK_TAGS, ConversationError, ConversationTooLongError, Json
from renderers.prompt import Block, Recipe
from renderers.template.fragments import join_fragments, with_marked_roles
from renderers.template.sandbox import sandbox
from renderers.template.searches import shorten_searches
from renderers.template.steps import count_steps, step_budget
from renderers.template.tools_cache import remember_tool_sections
from renderers.tokenizer import Tokenizer

# No end of this is also its beginning, so text beside it cannot shift a match.
_SECRET = f"~{secrets.randbelow(10**30):030}"
_ID_DIGITS = 7
_STAND_IN = re.compile(rf"{_SECRET}(\d{{{_ID_DIGITS}}})")
# transformers' tags that label an assistant's text for training.
_GENERATION_TAG = re.compile(r"(\{%[-+]?)\s*(end)?generation\s*([-+]?%\})")
_LONG_TEXT = 512
_MOST_TEXTS = 32
_HIDER = f"^{secrets.randbelow(10**30):030}"


def hide_think_tags(text: str) -> str:
    """A text in which a template finds no think tag. `ChatTemplate.render` puts them back."""
    return text.replace("think>", f"thi{_HIDER}nk>")


def _block(parts: list[str]) -> Block:
    """The ids and texts of rendered parts. Tokenizers encode the text between two ids alone."""
    return tuple(each for part in parts for each in (int(part[:_ID_DIGITS]), part[_ID_DIGITS:]))


class ChatTemplate:
    """A model's compiled chat template, whose output has stand-ins for control tokens."""

    def __init__(self, source: str, tokenizer: Tokenizer, named_tokens: Mapping[str, str]) -> None:
        """`named_tokens` are variables such as `bos_token`. Raises ValueError for a bad source."""
        self._tokenizer = tokenizer
        longest_first = sorted(tokenizer.control_ids, key=len, reverse=True)
        self._spelling = re.compile("|".join(map(re.escape, longest_first)) or "(?!)")
        self._plain_tokens = named_tokens
        self._stand_in_tokens = {
            name: self.with_stand_ins(text) for name, text in named_tokens.items()
        }
        source = _GENERATION_TAG.sub(
            lambda tag: f"{tag[1]} {'endif' if tag[2] else 'if true'} {tag[3]}", source
        )
        try:
            self._plain = sandbox.from_string(source)
            tree = sandbox.parse(source)
            self.names = {name.name for name in tree.find_all(nodes.Name)}
            self.constants = {str(constant.value) for constant in tree.find_all(nodes.Const)}
            shorten_searches(tree)
            self._uses_roles = join_fragments(tree, self._spelling)
            self._insert_stand_ins(tree)
            remember_tool_sections(tree)
            count_steps(tree)
            tree.set_environment(sandbox)
            self._template = sandbox.from_string(tree)
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(f"line {error.lineno} of the chat template: {error.message}") from None

    def with_stand_ins(self, text: str) -> str:
        """Our own text, with a stand-in for each control token. Never pass a client's text."""
        return self._spelling.sub(self._stand_in, text)

    def render(self, variables: Json) -> str:
        if self._uses_roles:
            variables = variables | {"messages": with_marked_roles(variables["messages"])}
        context = self._template.new_context(variables | self._stand_in_tokens | step_budget())
        try:
            return "".join(self._template.root_render_func(context)).replace(_HIDER, "")
        except ConversationTooLongError:
            raise
        except Exception as error:  # A template is a program, and may fail in any way.
            reason = self._spelled(str(error)).replace(_SECRET[1:], "").replace(_HIDER, "")
            raise ConversationError(f"The model's chat template refused: {reason}") from None
        finally:  # Macros and their context hold each other, and so all the conversation.
            context.vars.clear()

    def blocks(self, rendered: str) -> Iterator[Block | Recipe]:
        """Split a rendered prompt into blocks. Short texts join a long one, to spare look-ups."""
        parts = rendered.split(_SECRET)
        if self._tokenizer.trims_before:
            for at, part in enumerate(parts[1:]):
                parts[at] = self._tokenizer.trim_before(int(part[:_ID_DIGITS]), parts[at])
        first, *rest = parts
        yield (first,)
        start = 0
        for end, part in enumerate(rest, 1):
            if len(part) > _LONG_TEXT or end - start == _MOST_TEXTS or end == len(rest):
                yield Recipe(_block, (rest[start:end],))
                start = end

    def segments(self, rendered: str) -> list[int | str]:
        """Split a rendered prompt into its texts and the ids of its control tokens."""
        return [int(each) if at % 2 else each for at, each in enumerate(_STAND_IN.split(rendered))]

    def check(self, variables: Json) -> None:
        """Raise ValueError if stand-ins change how this harmless conversation is rendered."""
        rendered = self.render(variables)
        if rendered != self.with_stand_ins(
            self._plain.render(variables | dict(self._plain_tokens))
        ):
            raise ValueError(
                "the chat template builds control tokens from pieces other than constants and "
                "roles, so they cannot be told from clients' text"
            )

    def _insert_stand_ins(self, tree: nodes.Template) -> None:
        # Templates look for these in past answers, to remove reasoning that was sent inline.
        sought = [test.expr for test in tree.find_all(nodes.Compare)]
        for call in tree.find_all(nodes.Call):
            if isinstance(call.node, nodes.Getattr) and call.node.attr == "split":
                sought += call.args
        spared = {id(n) for n in sought if isinstance(n, nodes.Const) and n.value in THINK_TAGS}
        self._lengthen_slices(tree)
        for text in tree.find_all(nodes.TemplateData):
            text.data = self.with_stand_ins(text.data)
        for constant in tree.find_all(nodes.Const):
            if isinstance(constant.value, str) and id(constant) not in spared:
                constant.value = self.with_stand_ins(constant.value)

    def _lengthen_slices(self, tree: nodes.Template) -> None:
        """Where a template finds a marker with `startswith` and slices it off, cut the stand-in."""
        for branch in tree.find_all(nodes.If):
            match branch.test:
                case nodes.Call(
                    node=nodes.Getattr(attr="startswith"), args=[nodes.Const(value=str(marker))]
                ):
                    for cut in (cut for node in branch.body for cut in node.find_all(nodes.Slice)):
                        if isinstance(cut.start, nodes.Const) and cut.start.value == len(marker):
                            cut.start.value = len(self.with_stand_ins(marker))

    def _stand_in(self, spelling: re.Match[str]) -> str:
        return f"{_SECRET}{self._tokenizer.control_ids[spelling[0]]:0{_ID_DIGITS}}"

    def _spelled(self, text: str) -> str:
        return _STAND_IN.sub(lambda found: self._tokenizer.controls[int(found[1])], text)
