"""Turns as a model's own chat template writes them."""

from functools import cache
from itertools import product
from unittest.mock import patch

from families import trials
from parsers import Turn
from parsers.markers import written_ids
from renderers.conversation import Call


@cache
def trials_of(model):
    return trials.Trials(model.format.files, model.format.encoder)


def by_template(model, reasoning, content, calls):
    made = [Call(f"abcdefgh{at}", name, given) for at, (name, given) in enumerate(calls)]
    with patch.dict(trials._TYPES, {type(None): "null"}):
        turn = trials_of(model).write(model.family.prompt, content, made, reasoning)
    return [*written_ids(model.tokenizer, turn.text if turn else ""), model.output.stop_ids[0]]


@cache
def keeps(model, value):
    """Whether the template writes this argument. Some drop nulls, or break up markers."""
    text = model.tokenizer.decode(by_template(model, "", "", [("run", {"maybe": value})]))
    return "maybe" in text and (value or "") in text


def shapes(model, parse):
    """The turns that the template writes in full, as (has reasoning, has content, calls).

    Many drop the content beside a call, or reasoning, or all calls but the first.
    """
    found = []
    for shape in product((False, True), (False, True), range(3)):
        said = "Hm" * shape[0], "So" * shape[1], [("run", {"n": 1})] * shape[2]
        turn = Turn(parse(by_template(model, *said)))
        is_whole = (turn.reasoning, turn.content, len(turn.calls)) == (*said[:2], shape[2])
        if is_whole and not turn.recoveries:
            found.append(shape)
    assert any(calls for _, _, calls in found), model.format.files.template
    return found
