"""The metrics as one API key may see them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from prometheus_client.core import Metric
from prometheus_client.registry import Collector

OTHERS = "(others)"


class KeyView(Collector):
    """Some metrics, with the counts of all other keys added up under one name."""

    def __init__(self, metrics: Collector, key_name: str) -> None:
        self._metrics = metrics
        self._shown = (key_name, "")  # The second is that of requests with no valid key.

    def collect(self) -> Iterator[Metric]:
        for family in self._metrics.collect():
            seen = Metric(family.name, family.documentation, family.type)
            sums: Counter[tuple[tuple[str, str], ...]] = Counter()
            for sample in family.samples:
                if sample.labels.get("key", "") in self._shown:
                    seen.samples.append(sample)
                elif sample.name.endswith("_total"):  # Not the time at which it was created.
                    sums[tuple((sample.labels | {"key": OTHERS}).items())] += int(sample.value)
            for labels, total in sums.items():
                seen.add_sample(f"{family.name}_total", dict(labels), total)
            yield seen
