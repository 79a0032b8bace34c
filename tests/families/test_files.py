"""Where a model's template and named tokens are found."""

import json

import pytest

from families.errors import ModelError
from families.files import ModelFiles
from tests.support.texts import plain_jinja

TOOL_USE = "additional_chat_templates/tool_use.jinja"


def files_of(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return ModelFiles(folder)


def test_the_template_comes_from_the_first_place_that_has_one(tmp_path):
    places = ["chat_template.jinja", "tokenizer_config.json", "chat_template.json"]
    for name in reversed([*places, "processor_config.json"]):
        content = {"chat_template": name} if name.endswith(".json") else name
        assert files_of(tmp_path, {name: content}).template == name


@pytest.mark.parametrize("place", ["files", "list", "object"])
@pytest.mark.parametrize(
    "shape",
    [
        "X",
        "\n X \n\n",
        "  {% set a = 'X' %}\n{{ a }}\n  ",
        "{% macro m() %}X{% endmacro %}{{ m() }}\n",
    ],
)
def test_the_tool_use_template_renders_the_requests_that_have_tools(tmp_path, place, shape):
    named = {name: shape.replace("X", name) for name in ("default", "tool_use", "rag")}
    listed = [{"name": name, "template": source} for name, source in named.items()]
    contents = {
        "files": {"chat_template.jinja": named["default"], TOOL_USE: named["tool_use"]},
        "list": {"tokenizer_config.json": {"chat_template": listed}},
        "object": {"tokenizer_config.json": {"chat_template": named}},
    }
    template = plain_jinja(files_of(tmp_path, contents[place]).template)
    assert template.render(tools=None) == plain_jinja(named["default"]).render()
    assert template.render(tools=[{}]) == plain_jinja(named["tool_use"]).render()


@pytest.mark.parametrize("found", [7, ["text"], [{"name": "default"}], {"default": 7}])
def test_a_malformed_list_of_templates_is_named(tmp_path, found):
    files = files_of(tmp_path, {"chat_template.json": {"chat_template": found}})
    with pytest.raises(ModelError, match=r"chat_template\.json is neither"):
        assert files.template


def test_every_named_token_reaches_the_template(tmp_path):
    config = {
        "add_bos_token": True,
        "pad_token": None,
        "unk_token": {"content": "<unk>"},
        "image_token": "<image>",
        "extra_special_tokens": {"boi_token": "<boi>"},
    }
    older = {"eos_token": {"content": "</s>"}, "additional_special_tokens": ["<a>"]}
    files = files_of(tmp_path, {"tokenizer_config.json": config, "special_tokens_map.json": older})
    assert files.named_tokens == {
        "unk_token": "<unk>",
        "image_token": "<image>",
        "boi_token": "<boi>",
        "eos_token": "</s>",
    }


def test_a_template_in_another_encoding_is_named(tmp_path):
    (tmp_path / "chat_template.jinja").write_text("{{ messages }}", "utf-16")
    with pytest.raises(ModelError, match=r"Save .*chat_template\.jinja in UTF-8"):
        _ = ModelFiles(tmp_path).template
