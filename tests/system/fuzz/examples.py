"""The parts that requests are put together from. Each of these names stands for a drawn value."""

from tests.support.images import url_of
from tests.support.replies import HI

TEXT, NAME, SCHEMA, OBJECT, ARGUMENTS, IMAGE, IDS, STORED, FILE, BLOB = (f"${n}" for n in range(10))
PICTURE = url_of(8, 8)


def _typed(kind, **fields):
    return {"type": kind, **fields}


def _each(name, *values):
    return [{name: value} for value in values]


_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_SAMPLING = [
    {"stream": True},
    {"stream": True, "stream_options": {"include_usage": True}},
    {"temperature": 0.5, "top_p": 0, "top_k": 3, "min_p": 0.1, "seed": 1},
    {"presence_penalty": 1, "frequency_penalty": -1, "repetition_penalty": 1.1},
    {"model": "m", "store": False},
    {"return_token_ids": True, "logprobs": True},
    {"return_token_ids": True, "priority": -1, "cache_salt": TEXT},
]
_ENGINES = [
    *_each(
        "structured_outputs",
        {"json": SCHEMA},
        {"json_object": True},
        {"choice": [TEXT, "a"]},
        {"regex": TEXT},
        {"grammar": 'root ::= "a"'},
    ),
    {"stop_token_ids": IDS, "include_stop_str_in_output": True, "skip_special_tokens": False},
    {"session_id": TEXT, "extra_key": TEXT},
]
_OPENAI = [
    *_SAMPLING,
    *_each("stop", TEXT, [TEXT, "i"]),
    {"n": 2, "max_tokens": 5, "min_tokens": 1},
    {"logit_bias": {"1": -100}, "ignore_eos": True},
    *_ENGINES,
    *({"regex": TEXT}, {"ebnf": TEXT}, {"json_schema": SCHEMA}),
    {"bad_words": [TEXT, "z"]},
    {"allowed_token_ids": IDS, "request_id": TEXT},
    {"truncate_prompt_tokens": 3, "truncation_side": "right"},
    {"prompt_logprobs": 1, "return_tokens_as_token_ids": True},
    {"stream": True, "stream_options": {"include_usage": True, "continuous_usage_stats": True}},
]
_TEXT_PART = _typed("text", text=TEXT)

_FUNCTION = _typed("function", function={"name": NAME, "description": TEXT, "parameters": SCHEMA})
_GRAMMAR = {"syntax": "lark", "definition": TEXT}
_CHAT_IMAGE = _typed("image_url", image_url={"url": IMAGE})
CHAT = {
    "messages": [
        [{"role": "user", "content": TEXT}],
        [{"role": "user", "name": NAME, "content": [_TEXT_PART, _TEXT_PART]}],
        [{"role": "user", "content": [_TEXT_PART, _CHAT_IMAGE]}],
        [{"role": "system", "content": TEXT}],
        [{"role": "developer", "content": [_TEXT_PART], "name": NAME}],
        [{"role": "system", "tools": [_FUNCTION]}],
        [{"role": "assistant", "content": TEXT, "reasoning_content": TEXT}],
        [{"role": "assistant", "content": [_typed("thinking", thinking=TEXT), _TEXT_PART]}],
        [
            {
                "role": "assistant",
                "reasoning": TEXT,
                "tool_calls": [
                    {"id": "1", "function": {"name": NAME, "arguments": ARGUMENTS}},
                    {"id": TEXT, "custom": {"name": NAME, "input": TEXT}},
                ],
            },
            {"role": "tool", "tool_call_id": TEXT, "content": [_TEXT_PART]},
            {"role": "tool", "tool_call_id": "1", "content": TEXT, "name": NAME},
        ],
        [{"role": "tool", "tool_call_id": "1", "content": [_CHAT_IMAGE]}],
        [{"role": "user", "content": [_typed("file", file={"filename": TEXT, "file_data": FILE})]}],
        [{"role": "assistant", "reasoning_details": [_typed("reasoning.text", text=TEXT)]}],
        [{"role": "assistant", "thinking_blocks": [_typed("thinking", thinking=[_TEXT_PART])]}],
    ],
    "tools": [
        [_FUNCTION],
        [_typed("function", function={"name": NAME, "parameters": SCHEMA, "strict": True})],
        [_typed("custom", custom={"name": NAME, "format": _typed("grammar", grammar=_GRAMMAR)})],
    ],
    "options": [
        *_OPENAI,
        *_each("tool_choice", "required", "none", _typed("function", function={"name": NAME})),
        *_each("reasoning_effort", *_EFFORTS),
        {"tool_choice": "required", "parallel_tool_calls": False},
        {"response_format": _typed("json_object")},
        *_each(
            "response_format",
            _typed("json_schema", json_schema={"name": NAME, "schema": SCHEMA}),
            _typed("json_schema", json_schema={"name": NAME, "schema": SCHEMA, "strict": False}),
        ),
        *_each("thinking", _typed("disabled"), _typed("enabled", keep="all", budget_tokens=1)),
        *_each(
            "chat_template_kwargs",
            OBJECT,
            {"enable_thinking": True, "thinking_effort": "low", "current_date": TEXT},
            {"model_identity": TEXT, "builtin_tools": ["python"], "clear_thinking": False},
        ),
        {"logprobs": True, "top_logprobs": 2},
        *_each("reasoning", False, {"effort": "low", "max_tokens": 1, "exclude": True}),
        {"enable_thinking": False, "include_reasoning": False, "add_generation_prompt": False},
        {"tool_choice": _typed("allowed_tools", allowed_tools={"tools": [_FUNCTION]})},
        {"continue_final_message": True, "prompt_cache_key": TEXT},
        {"messages": [*HI, {"role": "assistant", "content": TEXT, "partial": True}]},
        {"messages": [*HI, {"role": "assistant", "reasoning": TEXT, "partial": True}]},
    ],
}

_FLAT = _typed("function", name=NAME, description=TEXT, parameters=SCHEMA)
_INPUT = [_typed("input_text", text=TEXT), _typed("input_image", image_url=IMAGE)]
RESPONSES = {
    "input": [
        [{"role": "user", "content": TEXT}],
        [_typed("message", role="user", content=_INPUT)],
        [{"role": "developer", "content": _INPUT[:1]}],
        [{"role": "assistant", "content": [_typed("output_text", text=TEXT)]}],
        [_typed("reasoning", content=[_typed("reasoning_text", text=TEXT)])],
        [_typed("reasoning", summary=[_typed("summary_text", text=TEXT)], encrypted_content=TEXT)],
        [
            _typed("function_call", call_id="1", name=NAME, namespace=NAME, arguments=ARGUMENTS),
            _typed("custom_tool_call", call_id=TEXT, name=NAME, input=TEXT),
            _typed("function_call_output", call_id="1", output=TEXT),
            _typed("custom_tool_call_output", call_id=TEXT, output=_INPUT[:1]),
        ],
        [
            _typed("tool_search_call", call_id="2", execution="client", arguments=OBJECT),
            _typed("tool_search_output", call_id="2", tools=[_FLAT]),
        ],
        [_typed("additional_tools", tools=[_FLAT]), _typed("web_search_call", id=TEXT)],
        [_typed("item_reference", id=TEXT)],
        [{"role": "user", "content": [_typed("input_file", filename=TEXT, file_data=FILE)]}],
        [
            _typed("shell_call", call_id="3", action={"commands": [TEXT]}),
            _typed("shell_call_output", call_id="3", output=[{"stdout": TEXT, "outcome": OBJECT}]),
        ],
        [
            _typed("local_shell_call", id="4", action=OBJECT),
            _typed("local_shell_call_output", id="4", output=TEXT),
        ],
        [
            _typed("apply_patch_call", call_id="5", operation=_typed("delete_file", path=TEXT)),
            _typed("apply_patch_call_output", call_id="5", status="failed", output=TEXT),
        ],
        [_typed("agent_message", content=_INPUT[:1])],
        [_typed("function_call_output", name=NAME, output=TEXT)],
        [_typed("configuration_update", reasoning={"effort": "low"}, text=OBJECT, tools=[_FLAT])],
        [_typed("compaction", encrypted_content=BLOB)],
        [_typed("compaction_trigger")],
    ],
    "tools": [
        [_FLAT],
        [_FLAT | {"strict": True}],
        [_typed("custom", name=NAME, format=_typed("grammar", **_GRAMMAR))],
        [_typed("namespace", name=NAME, tools=[_FLAT]), _typed("web_search")],
        [_typed("tool_search", execution="client"), _FLAT | {"defer_loading": True}],
        [_typed("shell", environment=_typed("local", skills=[{"name": TEXT, "path": TEXT}]))],
        [_typed("local_shell"), _typed("apply_patch")],
    ],
    "options": [
        *_SAMPLING,
        *_each("tool_choice", "required", "none", _typed("function", name=NAME)),
        {"tool_choice": _typed("allowed_tools", mode="required", tools=[_FLAT])},
        *_each("reasoning", *({"effort": effort, "context": "all_turns"} for effort in _EFFORTS)),
        {"text": {"format": _typed("json_object")}},
        {"text": {"format": _typed("json_schema", name=NAME, schema=SCHEMA)}},
        {"instructions": TEXT, "metadata": {"a": TEXT}, "max_output_tokens": 5},
        {"include": ["reasoning.encrypted_content"], "top_logprobs": 1},
        {"input": TEXT, "thinking_token_budget": 1, "parallel_tool_calls": False},
        *_each("previous_response_id", STORED, STORED, TEXT),
        *_ENGINES,
        {"reasoning": {"summary": "auto"}, "chat_template_kwargs": OBJECT},
        {"truncation": "auto"},
        {"context_management": [_typed("compaction", compact_threshold=1)]},
    ],
}

_TOOL = {"name": NAME, "description": TEXT, "input_schema": SCHEMA}
_BLOCKS = [
    _typed("image", source=_typed("url", url=IMAGE)),
    _typed("image", source=_typed("base64", data=PICTURE.partition(",")[2])),
    _typed("document", title=TEXT, source=_typed("text", data=TEXT)),
    _typed("document", context=TEXT, source=_typed("content", content=[_TEXT_PART])),
    _typed("search_result", source=TEXT, title=TEXT, content=[_TEXT_PART]),
    _typed("tool_result", tool_use_id=TEXT, content=[_typed("tool_reference", tool_name=NAME)]),
    _typed("tool_addition", tool={"definition": _TOOL}),
    _typed("tool_removal", tool={"name": NAME}),
    _typed("document", title=TEXT, source=_typed("base64", data=FILE)),
    _typed("tool_result", tool_use_id="1", is_error=True, content=TEXT),
]
_USED = [
    _typed("thinking", thinking=TEXT, signature=TEXT),
    _typed("redacted_thinking", data=TEXT),
    _TEXT_PART,
    _typed("tool_use", id="1", name=NAME, input=OBJECT),
]
_EDITS = [
    _typed("clear_thinking_1", keep=_typed("thinking_turns", value=1)),
    _typed(
        "clear_tool_uses_1",
        trigger=_typed("tool_uses", value=0),
        keep=_typed("tool_uses", value=0),
        clear_tool_inputs=True,
    ),
    _typed("compact_1", trigger=_typed("input_tokens", value=1), instructions=TEXT),
    _typed("compact_1", trigger=_typed("input_tokens", value=1), pause_after_compaction=True),
]
MESSAGES = {
    "messages": [
        *([{"role": role, "content": TEXT}] for role in ("user", "assistant", "system")),
        *([{"role": "user", "content": [block, _TEXT_PART]}] for block in _BLOCKS),
        [
            {"role": "assistant", "content": _USED},
            {"role": "user", "content": [_typed("tool_result", tool_use_id="1", content=TEXT)]},
        ],
        [{"role": "assistant", "content": [_typed("compaction", content=TEXT), _TEXT_PART]}],
        [{"role": "system", "content": TEXT, "clear_at": "next_user_message"}],
        [{"role": "system", "output_config": {"effort": "low"}}],
    ],
    "tools": [
        [_TOOL],
        [_TOOL | {"strict": True, "eager_input_streaming": True}],
        [_TOOL | {"defer_loading": True}],
        [_typed("tool_search_tool_regex", name=NAME)],
        [_TOOL | {"input_examples": [OBJECT]}],
        [_typed("bash_20250124", name="bash"), _typed("memory_20250818", name="memory")],
        [_typed("text_editor_20250728", name=NAME)],
    ],
    "options": [
        *_SAMPLING,
        *_each("system", TEXT, [_TEXT_PART, _TEXT_PART]),
        *_each("tool_choice", _typed("any"), _typed("none"), _typed("tool", name=NAME)),
        *_each("thinking", _typed("disabled"), _typed("enabled", budget_tokens=1)),
        *_each("output_config", *({"effort": effort} for effort in _EFFORTS[1:])),
        {"output_config": {"format": _typed("json_schema", schema=SCHEMA)}},
        {"thinking": _typed("adaptive", display="omitted"), "stop_sequences": [TEXT, "i"]},
        {"context_management": {"edits": [_typed("clear_thinking_1", keep="all")]}},
        *_each("context_management", *({"edits": [edit]} for edit in _EDITS)),
        {"compaction": _typed("summarize", instructions=TEXT)},
        {"max_tokens": 5, "chat_template_kwargs": OBJECT},
    ],
}

COMPLETIONS = {
    "options": [
        *_OPENAI,
        *_each("prompt", IDS, [IDS, IDS], [TEXT, TEXT]),
        {"echo": True, "add_special_tokens": False, "skip_special_tokens": False},
        {"logprobs": 2, "return_tokens_as_token_ids": True, "return_token_strs": True},
        {"echo": True, "logprobs": 1, "max_tokens": 0},
    ]
}
