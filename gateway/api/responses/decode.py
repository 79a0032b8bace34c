"""Decodes a Responses request into a conversation and options."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import msgspec

from gateway.api.common.custom_tools import custom_tool_call
from gateway.api.common.decoded import DecodedRequest
from gateway.api.common.end_user import end_user_of
from gateway.api.common.field_table import (
    RESPONSES,
    refuse_unsupported,
)
from gateway.api.common.fields import cache_salts, stop_strings
from gateway.api.common.history import History, loaded_note
from gateway.api.common.hosted_tools import hosted_refusal
from gateway.api.common.reasoning_blob import decode_reasoning_blob
from gateway.api.common.structured_outputs import structured_or
from gateway.api.common.template_arguments import with_template_arguments
from gateway.api.responses import builtin_tools
from gateway.api.responses.content import parts_in, texts_in
from gateway.api.responses.context_management import COMPACTION, summary_text
from gateway.api.responses.protocol import (
    Choice,
    Chosen,
    Item,
    ReasoningConfig,
    ResponsesRequest,
    StoredItem,
    ToolSpec,
)
from gateway.api.responses.think_messages import with_reasoning_restored
from gateway.api.responses.tools import SEARCH, ToolNameMap, is_served, joined, own_name
from gateway.api.responses.updates import UPDATE, with_updates
from gateway.core.params import SamplingParams
from gateway.errors import invalid
from gateway.files.parts import Section, set_apart
from renderers.conversation import Call, Conversation, ResponseFormat, Role, Tool, ToolChoice

_ROLES: dict[str | None, Role] = {"system": "system", "developer": "system"}
# Traces of tools that another server ran. They are skipped, as the tools are.
HOSTED_ITEMS = frozenset(
    {
        "web_search_call",
        "file_search_call",
        "code_interpreter_call",
        "image_generation_call",
        "mcp_list_tools",
        "mcp_call",
        "mcp_approval_request",
        "mcp_approval_response",
        "clock_call",
        "clock_call_output",
        "current_time_reminder",
        "reasoning_deadline",
        "program",
        "program_output",
        "other",  # Codex's type for an item that it does not know.
    }
)


def decode_responses(
    request: ResponsesRequest,
    earlier: Sequence[Item],
    given: Sequence[Item],
    tool_names: ToolNameMap,
) -> DecodedRequest:
    """Decode a request whose input is `given`, after the `earlier` items of previous_response_id.

    Each tool that is met is added to `tool_names`.
    """
    params = _sampling_params_of(request)
    request = with_updates(request, [*earlier, *given])
    history = _opening(request, tool_names)
    for item in with_reasoning_restored(earlier):
        _read(item, history, tool_names, "previous_response_id")
    for at, item in enumerate(with_reasoning_restored(given)):
        param = f"input[{at}]"
        _read(item, history, tool_names, param)
        # Open Responses requires this refusal, and most templates would show such a result.
        if item.kind.endswith("_output") and history.ends_with_result_of_no_call():
            result = f"The result for {(item.call_id or item.id or '')[:100]!r} at {param}"
            raise invalid(f"{result} answers no call. Send its call before it.", param)
    return DecodedRequest(
        model=request.model,
        cache_salts=cache_salts(request.cache_salt, request.extra_key),
        priority=request.priority,
        input=_conversation_of(request, history, tool_names),
        params=params,
        stream=request.stream,
        keeps_copies=True,
        store=request.store,
        end_user=end_user_of(request),
        conversation_key=request.prompt_cache_key or request.session_id,
        to_client_form=tool_names.to_client_form,
    )


def _opening(request: ResponsesRequest, tool_names: ToolNameMap) -> History:
    """A history that has the request's tools and instructions."""
    specs = request.tools or ()
    _, named, offered = _choice(request.tool_choice or "auto", tool_names)
    # With no search that the client runs, nothing would ever load a deferred tool.
    can_search = offered(SEARCH) and any(s.type == SEARCH and is_served(s) for s in specs)

    def is_shown(name: str, is_deferred: bool) -> bool:
        return offered(name) and (name == named or not (is_deferred and can_search))

    history = History(tool_names.add(specs, "tools", is_shown))
    if request.instructions:
        history.add_message("system", [request.instructions])
    return history


def _conversation_of(
    request: ResponsesRequest, history: History, tool_names: ToolNameMap
) -> Conversation:
    choice, named, offered = _choice(request.tool_choice or "auto", tool_names)
    tool_names.check_any_served()
    messages, tools = history.finish(offered)
    if not messages:
        raise invalid("Send some input.", "input")
    reasoning = request.reasoning or ReasoningConfig()
    declined = reasoning.effort == "none"
    conversation = Conversation(
        messages=messages,
        tools=tools,
        tool_choice=choice,
        named_tool=named,
        parallel_calls=request.parallel_tool_calls is not False,
        response_format=structured_or(request.structured_outputs, _format(request), "text.format"),
        thinking=False if declined else None,
        effort=None if declined else reasoning.effort,
        keep_thinking=reasoning.context == "all_turns",
    )
    return with_template_arguments(conversation, request.chat_template_kwargs)


def _sampling_params_of(request: ResponsesRequest) -> SamplingParams:
    refuse_unsupported(request, RESPONSES)
    scored = request.top_logprobs or "message.output_text.logprobs" in (request.include or ())
    return SamplingParams(
        sampling=request.given(),
        max_tokens=request.max_output_tokens,
        thinking_budget=request.thinking_token_budget,
        top_logprobs=(request.top_logprobs or 0) if scored else None,
        return_token_ids=bool(request.return_token_ids),
        seed=request.seed,
        logit_bias=request.logit_bias or {},
        stop=stop_strings(request.stop),
        stop_token_ids=request.stop_token_ids or (),
        include_stop=bool(request.include_stop_str_in_output),
        skip_special_tokens=request.skip_special_tokens,
        ignore_eos=bool(request.ignore_eos),
    )


def _read(item: Item, history: History, tool_names: ToolNameMap, param: str) -> None:
    match item.kind:
        case "message" if item.role == "assistant":
            history.add_to_turn(parts=texts_in(item.content, param))
        case "message" if item.role == "user":
            history.add_message("user", parts_in(item.content, f"{param}.content"))
        case "agent_message":  # Its text names the sender.
            history.add_message("user", parts_in(item.content, f"{param}.content"))
        case "message":
            if item.role not in _ROLES:
                raise invalid(f"{param} needs a role: user, assistant, system or developer.", param)
            history.add_message(_ROLES[item.role], texts_in(item.content, param))
        case "reasoning":
            history.add_to_turn(
                "".join(texts_in(item.content, param))
                or decode_reasoning_blob(item.encrypted_content)
                or "\n\n".join(texts_in(item.summary, param))
            )
        case "function_call" | "custom_tool_call":
            history.add_to_turn(call=_call(item, param))
        case "function_call_output" if item.call_id is None and item.name:  # No call asked for it.
            heading = Section(f"Output of the tool {joined(item.namespace, item.name)}:")
            output = parts_in(item.output, f"{param}.output")
            history.add_message("user", set_apart([heading, *output]))
        case "function_call_output" | "custom_tool_call_output" | "local_shell_call_output":
            history.add_result(_call_id(item, param), parts_in(item.output, f"{param}.output"))
        case "shell_call" | "local_shell_call" | "apply_patch_call":
            name = item.kind.removesuffix("_call")
            arguments = builtin_tools.arguments_of(name, item)
            history.add_to_turn(call=Call(_call_id(item, param), name, arguments))
        case "shell_call_output" if isinstance(item.output, list):
            history.add_result(_call_id(item, param), [builtin_tools.shell_result(item.output)])
        case "shell_call_output":
            history.add_result(_call_id(item, param), texts_in(item.output, param))
        case "apply_patch_call_output":
            result = builtin_tools.patch_result(item.status, "".join(texts_in(item.output, param)))
            history.add_result(_call_id(item, param), [result])
        case "tool_search_call":
            if item.execution != "server":
                history.add_to_turn(call=Call(_call_id(item, param), SEARCH, item.arguments or ""))
        case "tool_search_output":
            tools = _tools(item, tool_names, param)
            if item.execution != "server":
                history.add_result(
                    _call_id(item, param), [loaded_note(tool.name for tool in tools)]
                )
            history.declare(tools)
        case "compaction" | "context_compaction" | "compaction_trigger":
            if item.encrypted_content or item.type == COMPACTION:
                history.add_message("user", [summary_text(item)])
        case "additional_tools":
            history.declare(_tools(item, tool_names, param))
        case kind if kind not in HOSTED_ITEMS and kind != UPDATE:
            raise invalid(f"{param} has the type {kind!r}, which is not served.", param)
    if type(item) is StoredItem and item.sampled_ids:
        history.set_sampled_ids(item.sampled_ids)


def _call(item: Item, param: str) -> Call:
    if not item.name:
        raise invalid(f"{param} is a call, so it needs a name.", param)
    call_id = _call_id(item, param)
    name = joined(item.namespace, item.name)
    if item.type == "custom_tool_call":
        return custom_tool_call(call_id, name, item.input or "")
    return Call(call_id, name, item.arguments or "")


def _call_id(item: Item, param: str) -> str:
    if item.call_id is None and item.id and item.kind.startswith("local_shell"):
        return item.id
    if item.call_id is None:
        raise invalid(f"{param} is a {item.type}, so it needs a call_id.", param)
    return item.call_id


def _tools(item: Item, tool_names: ToolNameMap, param: str) -> list[Tool]:
    try:
        specs = msgspec.convert(item.tools or [], list[ToolSpec])
    except msgspec.ValidationError as error:
        raise invalid(f"{param}.tools is not valid: {error}.", param) from None
    return tool_names.add(specs, f"{param}.tools")


def _choice(
    sent: ToolChoice | Choice, tool_names: ToolNameMap
) -> tuple[ToolChoice, str, Callable[[str], bool]]:
    """The choice, the function that it names, and a test of which tools it leaves on offer."""
    if isinstance(sent, str):
        return sent, "", lambda _: True
    if sent.type == "allowed_tools":
        tools = sent.tools or ()
        if tools and not any(map(_is_served_choice, tools)):
            raise hosted_refusal(tools[0].type, "tool_choice")
        names = set(map(_chosen_name, tools))
        spaces = {joined(tool.name, "") for tool in tools if tool.type == "namespace" and tool.name}

        def is_allowed(name: str) -> bool:
            return name in names or joined(tool_names.target(name).namespace, "") in spaces

        return sent.mode or "auto", "", is_allowed
    if not _is_served_choice(sent):
        raise hosted_refusal(sent.type, "tool_choice")
    if sent.type != "namespace" and (name := _chosen_name(sent)):
        return "named", name, lambda _: True
    raise invalid("Name a function, as {type: 'function', name}.", "tool_choice")


def _is_served_choice(chosen: Chosen) -> bool:
    return is_served(ToolSpec(chosen.type, execution="client"))


def _chosen_name(chosen: Chosen) -> str:
    return joined(chosen.namespace, own_name(chosen.type, chosen.name) or "")


def _format(request: ResponsesRequest) -> ResponseFormat | None:
    sent = request.text.format if request.text else None
    if sent is None or sent.type == "text":
        return None
    if sent.type == "json_object":
        return ResponseFormat()
    if sent.schema is None or sent.name is None:
        raise invalid("The type json_schema needs a name and a schema beside it.", "text.format")
    strict = sent.strict is not False
    return ResponseFormat(sent.schema, sent.name, strict, description=sent.description)
