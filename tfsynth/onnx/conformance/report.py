"""The results of checking a backend."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from tfsynth.display import html_table, text_table

_VERDICTS = ("agree", "differ", "refuse", "crash")
_HEADER = ("case", "verdict", "known", "detail")
_DETAIL_WIDTH = 100


@dataclasses.dataclass(frozen=True)
class CaseResult:
    """What a backend did with one case.

    Args:
        name: The case's name.
        verdict: "agree", "differ" (other outputs), "refuse" (an exception) or "crash" (the
            process died or hung).
        detail: The difference, or the backend's message.
        known: The reason, if the failure is a known deviation.

    Example:
        >>> CaseResult("gru_clip", "differ", "Y is off by 0.3").known is None
        True
    """

    name: str
    verdict: str
    detail: str = ""
    known: str | None = None


@dataclasses.dataclass(frozen=True, repr=False)
class BackendReport(Mapping[str, CaseResult]):
    """A ``CaseResult`` for each case's name. Printing it gives a table of the failures.

    Args:
        backend: The backend's name.
        version: Its version.
        results: The result of each case, by name.

    Example:
        >>> print(BackendReport("mine", "1.0", {"gru_clip": CaseResult("gru_clip", "agree")}))
        mine 1.0: 1 agree, 0 differ, 0 refuse, 0 crash
    """

    backend: str
    version: str
    results: dict[str, CaseResult]

    def __getitem__(self, name: str) -> CaseResult:
        return self.results[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self.results)

    def __len__(self) -> int:
        return len(self.results)

    @property
    def counts(self) -> dict[str, int]:
        """The number of cases with each verdict."""
        verdicts = [result.verdict for result in self.values()]
        return {verdict: verdicts.count(verdict) for verdict in _VERDICTS}

    @property
    def unexpected(self) -> list[CaseResult]:
        """The failures that are not known deviations."""
        return [result for result in self._failures() if not result.known]

    def to_dict(self) -> dict[str, Any]:
        """Everything, as plain values that JSON can hold."""
        results = [dataclasses.asdict(result) for result in self.values()]
        return {"backend": self.backend, "version": self.version, **self.counts, "cases": results}

    def __repr__(self) -> str:
        rows = self._rows()
        return f"{text_table(rows, _HEADER)}\n\n{self._title()}" if rows else self._title()

    def _repr_html_(self) -> str:
        return html_table(self._title(), self._rows(), _HEADER)

    def _failures(self) -> list[CaseResult]:
        return [result for result in self.values() if result.verdict != "agree"]

    def _rows(self) -> list[tuple[str, ...]]:
        return [
            (
                each.name,
                each.verdict,
                "yes" if each.known else "no",
                each.known or _end(each.detail),
            )
            for each in self._failures()
        ]

    def _title(self) -> str:
        counts = ", ".join(f"{count} {verdict}" for verdict, count in self.counts.items())
        new = f" ({len(self.unexpected)} not known)" if self._failures() else ""
        return f"{f'{self.backend} {self.version}'.strip()}: {counts}{new}"


def _end(text: str) -> str:
    """Native backends put the cause last, after file names and signatures."""
    return text if len(text) <= _DETAIL_WIDTH else f"...{text[3 - _DETAIL_WIDTH :]}"
