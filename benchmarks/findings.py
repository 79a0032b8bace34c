"""What the rows add up to: the worst ratios, the longest gap, and what one core carries."""

from collections import defaultdict
from itertools import pairwise, permutations

from benchmarks.apis import APIS
from benchmarks.cases import OPEN, PACED

# An idle process holds about this much that is free, and a request fills it unseen.
SLACK_MB = 4
# These send one item where the others send them all, so they set no standard for the others.
_LESS_WORK = {api.name for api in APIS if api.by_id}


def grouped(rows, *keys):
    found = defaultdict(list)
    for row in rows:
        found[tuple(row[key] for key in keys)].append(row)
    return found


def _where(row):
    return f"{row['group']}: {row['case']}; {row['model']}, {row['api']}"


def _spreads(rows, kept, varied, vocabularies):
    """For each case, its dearest row against its cheapest, of those that share `kept`."""

    def ratio(dear, cheap):
        """By token, where a smaller vocabulary makes more tokens of the same text."""
        tokens = [row["prompt_tokens"] + row["output_tokens"] for row in (dear, cheap)]
        smaller = 2 * vocabularies[dear["model"]] < vocabularies[cheap["model"]]
        longer = tokens[0] / tokens[1] if smaller and dear["unit"] == "request" else 1
        return dear["cpu_us"] / cheap["cpu_us"] / max(longer, 1)

    alone = [row for row in rows if "gap_ms" not in row]  # The rest count live streams too.
    for same in grouped(alone, "group", "case", kept).values():
        pairs = [
            (dear, cheap)
            for dear, cheap in permutations(same, 2)
            if cheap[varied] not in _LESS_WORK
        ]
        if pairs:
            dear, cheap = max(pairs, key=lambda pair: ratio(*pair))
            yield ratio(dear, cheap), f"{_where(dear)} against {cheap[varied]}"


def _growths(rows, figure, unseen=0):
    for sizes in grouped(rows, "group", "model", "api").values():
        for small, large in pairwise(sizes):
            yield (large[figure] + unseen) / (max(small[figure], 0) + unseen), _where(large)


def findings(rows, start_up, groups):
    """Under each heading, figures and where each was seen, from the largest down."""
    vocabularies = {row["model"]: row["vocabulary"] for row in start_up}
    rows = [row for row in rows if "swap" not in row]
    growing = [row for row in rows if groups[row["group"]].grows]
    found = {
        "api_ratio": _spreads(rows, "model", "api", vocabularies),
        "family_ratio": _spreads(rows, "api", "model", vocabularies),
        "tenfold_cpu": _growths(growing, "cpu_us"),
        "tenfold_memory": _growths(growing, "added_mb", SLACK_MB),
        "gap_ms": ((row["gap_ms"], _where(row)) for row in rows if "gap_ms" in row),
        "streams_a_core": (
            (1e6 / row["cpu_us"] / PACED.rate, _where(row))
            for row in rows
            if row["case"] == PACED.name
        ),
        "kb_a_stream": (
            (1024 * row["added_mb"] / OPEN.clients, _where(row))
            for row in rows
            if row["case"] == OPEN.name and "added_mb" in row
        ),
    }
    return {name: sorted(figures, reverse=True) for name, figures in found.items()}
