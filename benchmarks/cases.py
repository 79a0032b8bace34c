"""What is measured. Each case changes little from the one that its group starts from."""

from dataclasses import dataclass, replace
from typing import NamedTuple


@dataclass(frozen=True)
class Case:
    """Sizes are in tokens."""

    name: str = ""
    prompt: int = 100  # Without the tools.
    turns: int = 0  # The prompt is one message, or this many calls with their results.
    language: str = "english"
    warm: bool = False  # Each request adds a turn to the last. If not, all of each is new.
    tools: int = 0
    strict: bool = False
    images: int = 0
    reply: int = 20
    argument: int = 0  # With one, the reply ends in a call.
    stream: bool = True
    logprobs: bool = False
    stops: bool = False
    rate: int | None = None  # Tokens a second on each stream. None sends a reply in one write.
    clients: int = 1
    gathers: bool = False  # No reply ends until all have begun.
    watched: bool = False  # Live streams run beside it, and their longest gap is noted.
    unit: str = "request"  # Or "token", of output.
    rounds: int = 10
    repeats: int = 1  # Of all its rounds, each time with new conversations.


class Group(NamedTuple):
    cases: list[Case]
    grows: bool = False  # Each case is ten times the last, and every API has a fresh process.
    crossed: bool = False  # Every API on every model. If not, Chat on all and all on the first.
    alone: bool = False  # Only Chat on the first model.
    swaps: bool = False  # The same, and again with each library swapped for its rival.
    # Gateways get a core to themselves. Where the system happens to put them moves a token's cost.
    pinned: bool = False
    engine: str = "vllm"


def _sizes(base, label, sizes, fields):
    return [replace(base, name=label.format(size), **fields(size)) for size in sizes]


def _rounds(tokens):
    return 8 if tokens >= 500_000 else 10


def _prompts(base, label):
    sizes = (100, 1000, 10_000, 100_000, 1_000_000)
    return _sizes(base, label, sizes, lambda size: {"prompt": size, "rounds": _rounds(size)})


def _turns(base, label):
    def fields(count):
        return {"turns": count // 2, "prompt": count * 30, "rounds": _rounds(count * 30)}

    return _sizes(base, label, (200, 2000, 20_000), fields)


def _tools(base, label):
    return _sizes(base, label, (5, 50, 500), lambda count: {"tools": count})


COLD = Case(tools=1, argument=20)
WARM = replace(COLD, warm=True)
AGENT = replace(WARM, prompt=85_000, turns=50, tools=30, language="code", reply=150, argument=70)
AGENTS = replace(AGENT, repeats=4)  # One conversation is too noisy to compare APIs by.
# Fast enough to be over soon, and slow enough that tokens still come one at a time.
BRISK = Case(reply=150, rate=300, clients=16, unit="token", rounds=3)
PACED = replace(BRISK, name="200 streams at 50 tokens a second", rate=50, clients=200, rounds=3)
OPEN = Case("5,000 open streams", clients=5000, gathers=True, rounds=1)
BURST = Case(reply=1000, clients=16, unit="token", rounds=3)
LONG = Case(language="code", tools=1, rounds=3)
HUGE = replace(WARM, prompt=1_000_000, language="code", watched=True, rounds=1)

GROUPS = {
    "agent": Group(
        [
            replace(AGENTS, name="100,000 tokens, warm", prompt=65_000, turns=38, rounds=25),
            replace(AGENTS, name="100,000 tokens, cold", warm=False),
        ],
        crossed=True,
    ),
    "short": Group(
        [
            Case("streamed", clients=16),
            Case("not streamed", clients=16, stream=False),
            replace(COLD, name="1 tool", clients=16),
            replace(COLD, name="1 strict tool", clients=16, strict=True),
            Case("1 image", images=1),
            Case("10 images", images=10, rounds=3),
        ]
    ),
    "paced": Group([PACED], pinned=True),
    "tokens": Group(
        [
            replace(BRISK, name="English"),
            replace(BRISK, name="Chinese", language="chinese"),
            replace(BRISK, name="code in a call", language="code", tools=1, reply=4, argument=150),
            replace(BRISK, name="stop strings", stops=True),
            replace(BRISK, name="logprobs", logprobs=True),
            replace(BURST, name="unpaced"),
            replace(BURST, name="unpaced, not streamed", stream=False),
        ]
    ),
    "sglang": Group(
        [
            replace(BRISK, name="English"),
            replace(BRISK, name="logprobs", logprobs=True, clients=4, reply=100),
            replace(BURST, name="unpaced", clients=4),
        ],
        engine="sglang",  # Each event repeats all the ids so far.
    ),
    "languages": Group(
        [
            Case(f"100,000 tokens of {language}", prompt=100_000, language=language)
            for language in ("english", "chinese", "code")
        ]
    ),
    "prompt-cold": Group(_prompts(COLD, "{:,} tokens"), grows=True),
    "prompt-warm": Group(_prompts(WARM, "{:,} tokens"), grows=True),
    "messages-cold": Group(_turns(COLD, "{:,} messages"), grows=True),
    "messages-warm": Group(_turns(WARM, "{:,} messages"), grows=True),
    "tools-warm": Group(_tools(WARM, "{} tools"), grows=True),
    "strict-cold": Group(_tools(replace(COLD, strict=True, rounds=3), "{} tools"), grows=True),
    "strict-warm": Group(_tools(replace(WARM, strict=True), "{} tools"), grows=True),
    "argument": Group(
        _sizes(LONG, "{:,} tokens", (500, 5000, 50_000), lambda size: {"argument": size}),
        grows=True,
    ),
    "gaps": Group(
        [
            replace(HUGE, name="one message, cold then warm"),
            replace(HUGE, name="20,000 messages, cold then warm", turns=10_000, prompt=300_000),
            replace(
                HUGE, name="three at once, in Chinese", language="chinese", warm=False, clients=3
            ),
        ]
    ),
    "libraries": Group(
        [
            replace(PACED, name="100 paced streams", clients=100, reply=100, rate=100, rounds=5),
            Case("short, not streamed", clients=16, stream=False, rounds=50),
            replace(AGENT, name="100,000 tokens, cold", warm=False),
        ],
        swaps=True,
        pinned=True,
    ),
    "open": Group([OPEN], alone=True),
}
