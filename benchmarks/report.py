"""The figures as Markdown tables, and as a plot."""

import matplotlib
from matplotlib.figure import Figure

from benchmarks.apis import CHAT
from benchmarks.findings import grouped

# Each finding's words, and the most that it should be.
_FINDINGS = {
    "api_ratio": ("CPU against the cheapest API", 2),
    "family_ratio": ("CPU against the cheapest family", 2),
    "tenfold_cpu": ("CPU for ten times the input", 12),
    "tenfold_memory": ("Memory for ten times the input", 12),
    "gap_ms": ("Gap on live streams, ms", 100),
    "kb_a_stream": ("Memory for each open stream, kB", None),
}
PANELS = {
    "prompt-cold": "A new prompt",
    "prompt-warm": "Its next turn",
    "messages-warm": "The next turn of many messages",
}


def _table(head, lines):
    lines = [head, ["---"] * len(head), *lines]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _number(value):
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def start_up_table(rows):
    keys = {"seconds": "Seconds to ready", "cpu_seconds": "CPU seconds", "idle_mb": "Idle MB"}
    lines = [[row["model"], *(_number(row[key]) for key in keys)] for row in rows]
    return _table(["start-up", *keys.values()], lines)


def group_table(rows):
    """Each ratio is to the first row of its case."""
    head = [rows[0]["group"], "Model", "API", "Prompt tokens", "CPU µs", "Ratio", "Wall ms"]
    more = {"added_mb": "Added MB", "gap_ms": "Longest gap ms"}
    more = {key: words for key, words in more.items() if key in rows[0]}
    lines = [
        [
            *(
                row["case"],
                row.get("swap") or row["model"],
                row["api"],
                f"{row['prompt_tokens']:,}",
            ),
            f"{_number(row['cpu_us'])} a {row['unit']}",
            f"{row['cpu_us'] / same[0]['cpu_us']:.2f}",
            *(_number(row[key]) for key in ("wall_ms", *more)),
        ]
        for same in grouped(rows, "case").values()
        for row in same
    ]
    return _table([*head, *more.values()], lines)


def findings_table(found):
    """The worst of each kind, and all that are over their limit."""
    lines = [
        [words, _number(figure), str(limit or ""), where]
        for name, (words, limit) in _FINDINGS.items()
        for at, (figure, where) in enumerate(found[name])
        if at == 0 or (limit and figure > limit)
    ]
    for figure, where in found["streams_a_core"][-1:]:
        lines.append(["Streams that would fill one core", _number(figure), "", where])
    return _table(["Worst", "Figure", "Limit", "Where"], lines)


def plot(rows, path):
    """CPU against the prompt's length: families on Chat in solid lines, other APIs dashed."""
    figure = Figure((9, 3.4), layout="constrained")
    panels = figure.subplots(1, len(PANELS), sharey=True)
    colours, lines = {}, {}
    for axes, (group, title) in zip(panels, PANELS.items(), strict=True):
        series = grouped([row for row in rows if row["group"] == group], "model", "api")
        for (model, api), sizes in series.items():
            label = f"{model}, {api}"
            (lines[label],) = axes.plot(
                [row["prompt_tokens"] for row in sizes],
                [row["cpu_us"] / 1000 for row in sizes],
                ".-" if api == CHAT.name else "--",
                color=colours.setdefault(label, f"C{len(colours)}"),
                linewidth=1.2,
            )
        axes.set(xscale="log", yscale="log", xlabel="Prompt tokens")
        axes.set_title(title, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    panels[0].set_ylabel("CPU ms a request")
    figure.legend(
        lines.values(), lines, loc="outside lower center", ncols=4, frameon=False, fontsize=8
    )
    with matplotlib.rc_context({"svg.fonttype": "none"}):  # Text as text keeps the file small.
        figure.savefig(path)
