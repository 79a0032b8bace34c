"""DeepSeek V4's paragraph on effort follows the encoder that the checkpoint ships."""

import re

import pytest

from families import ModelError, load_format
from renderers import Conversation, Message
from renderers.template.deepseek_v4 import ENCODER_FILE
from tests.support.families import write_family

MESSAGES = [Message("system", ["Be brief."]), Message("user", ["Hi"])]
EFFORTS = (None, "none", "low", "medium", "high", "xhigh", "max")
PARAGRAPH = re.compile(r"sentence｜>(?:Reasoning Effort: (\w+) maximum.*\n.*\n.*\n\n)?Be brief")


@pytest.mark.parametrize(
    ("encoder", "expected"),
    [
        (None, "- - - - - Absolute Absolute"),
        ('MAX = "Absolute maximum"', "- - - - - Absolute Absolute"),
        ('MAX = "Beyond maximum"', "- - - Absolute Absolute Beyond Beyond"),
    ],
)
def test_an_effort_adds_the_checkpoints_paragraph_while_thinking(tmp_path, encoder, expected):
    folder = write_family(tmp_path, "deepseek-v4")
    if encoder:
        (folder / ENCODER_FILE).parent.mkdir()
        (folder / ENCODER_FILE).write_text(encoder)
    model = load_format(folder)

    def paragraph(**options):
        ids = model.render(Conversation(MESSAGES, **options)).ids()
        return PARAGRAPH.search(model.tokenizer.decode(ids))[1] or "-"

    assert [paragraph(effort=effort) for effort in EFFORTS] == expected.split()
    assert paragraph(thinking=False, template_arguments={"reasoning_effort": "max"}) == "-"


def test_an_unreadable_encoder_stops_start_up(tmp_path):
    folder = write_family(tmp_path, "deepseek-v4")
    (folder / ENCODER_FILE).mkdir(parents=True)
    with pytest.raises(ModelError, match=r"encoding_dsv4\.py cannot be read"):
        load_format(folder)
