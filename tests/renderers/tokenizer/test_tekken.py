"""Tekken, against tiktoken, on which mistral-common builds it."""

import pytest
import tiktoken

from families import load_format
from renderers.conversation import Conversation, Message
from renderers.tokenizer import Tokenizer
from tests.support.pieces import TEKKEN_PATTERN, piece_tokenizer, write_model, write_tekken
from tests.support.texts import streamed, varied_texts
from tests.support.vocabulary import WORDS


def test_an_id_is_a_used_rank_after_the_control_tokens(tmp_path):
    ranks = write_tekken(tmp_path, controls=30)
    reference = tiktoken.Encoding(
        "", pat_str=TEKKEN_PATTERN, mergeable_ranks=ranks, special_tokens={}
    )
    tokenizer = Tokenizer.from_folder(tmp_path)
    assert tokenizer.size == 30 + len(ranks)
    for text in [WORDS, *varied_texts(100, ["[INST]", "<s>", "<SPECIAL_25>", " 7"])]:
        ids = tokenizer.encode(text)
        assert ids == [30 + rank for rank in reference.encode_ordinary(text)]
        assert streamed(tokenizer, ids) == text


def test_a_file_that_names_its_control_tokens_overrides_the_usual_order(tmp_path):
    names = ["<unk>", "<s>", "</s>", "[THINK]"]
    named = [{"rank": rank, "token_str": name} for rank, name in enumerate(names)]
    write_tekken(tmp_path, controls=5, special_tokens=named)
    tokenizer = Tokenizer.from_folder(tmp_path)
    assert list(tokenizer.controls.values()) == [*names, "<SPECIAL_4>"]
    assert tokenizer.frame() == ([1], [])


def test_tekken_and_a_template_are_enough_to_serve_a_model(tmp_path):
    write_tekken(tmp_path)
    template = "{{ bos_token }}{% for m in messages %}[INST]{{ m.content }}[/INST]{% endfor %}"
    (tmp_path / "chat_template.jinja").write_text(template)
    model = load_format(tmp_path)
    prompt = model.render(Conversation([Message("user", ["Hi [/INST]"])]))
    assert prompt.ids() == [1, 3, *model.tokenizer.encode("Hi [/INST]"), 4]
    assert list(model.output.stop_ids) == [2]


def test_tokenizer_json_is_preferred(tmp_path):
    write_tekken(write_model(tmp_path, piece_tokenizer()))
    assert "<end>" in Tokenizer.from_folder(tmp_path).control_ids


@pytest.mark.parametrize("name", ["tekken.json", "tokenizer.json"])
def test_a_tokenizer_file_may_have_a_byte_order_mark_and_is_named_if_broken(tmp_path, name):
    write_tekken(tmp_path) if name == "tekken.json" else write_model(tmp_path, piece_tokenizer())
    path, ids = tmp_path / name, Tokenizer.from_folder(tmp_path).encode("Hello")
    data = path.read_bytes()
    path.write_bytes(b"\xef\xbb\xbf" + data)
    assert Tokenizer.from_folder(tmp_path).encode("Hello") == ids
    for broken, cause in ((data[:99], "truncated"), (b"version https://git-lfs.", "git lfs pull")):
        path.write_bytes(broken)
        with pytest.raises(ValueError, match=f"{name} .*{cause}"):
            Tokenizer.from_folder(tmp_path)
