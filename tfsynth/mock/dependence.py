"""How the single values and vectors of a sample depend on its label, and on each other."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfsynth.schema import Field, types
from tfsynth.schema.kinds import kind_of, may_depend
from tfsynth.schema.kinds.cases import has_classes
from tfsynth.schema.kinds.choices import choice_count
from tfsynth.schema.kinds.correlations import MOST_VARIABLES, Scores, described, width_of
from tfsynth.schema.kinds.determined import determined_codes
from tfsynth.schema.kinds.distributions import rounded
from tfsynth.schema.kinds.observed import Keys, Observed

_FEWEST_ROWS = 20
_MOST_CLASSES = 128
_WEAKEST = 0.05  # A field whose correlations are all below this stays independent.
_MOST_CORRELATIONS = 100_000  # Beyond this many, the classes share one copula.


def with_dependence(
    fields: Mapping[str, Field], columns: Mapping[str, Observed], label: str | None
) -> dict[str, Field]:
    """The fields with their correlations, and with a case for each class of the label."""
    fields = dict(fields)
    # A correlation is stated by the later field, so the label comes first and states none.
    levels = {
        name: found
        for name, field in sorted(fields.items(), key=lambda item: item[0] != label)
        if may_depend(field) and (found := levels_of(field, columns[name])) is not None
    }
    if len(levels) < 2 and not any(own.shape[1] > 1 for own in levels.values()):
        return fields
    groups = _classes(fields[label], levels[label]) if label in levels else []
    if groups:
        del levels[label]  # type: ignore[arg-type]
    _order_categories(fields, columns, levels, groups)
    shared, by_class = _correlations(levels, groups)
    changes: dict[str, Keys] = {name: {"correlations": shared.get(name) or None} for name in levels}
    for name in levels if groups else ():
        # The places of a long vector may be alike in every class, as tokens are.
        if (
            levels[name].shape[1] == 1
            or any(name in each for each in by_class)
            or _differ(levels[name], groups)
        ):
            cases = _cases(fields[name], columns[name], columns[label or ""], groups)
            for case, correlations in zip(cases, by_class):
                if correlations.get(name) or (name in correlations and shared.get(name)):
                    case["correlations"] = correlations[name]
            changes[name] |= {"given": label, "cases": cases}
    for name, keys in changes.items():
        fields[name] = fields[name].replace(**keys)
    return fields


def levels_of(field: Field, column: Observed) -> np.ndarray | None:
    """``[records, variables]``: the order of the values, with -1 for a gap. None for a constant."""
    width = width_of(field)
    is_whole = np.isin(column.counts, (0, column.shape[-1] if field.one_hot else width)).all()
    if not (is_whole and column.values.size and width <= MOST_VARIABLES):
        return None
    own = kind_of(field).levels(field, column).reshape(-1, width)
    levels = np.full((len(column.counts), width), -1, np.int32)
    levels[column.counts > 0] = own
    is_constant = own.max() < 0 or (np.where(own < 0, own.max(0), own) == own.max(0)).all()
    return None if is_constant and own.size == levels.size else levels


def _classes(label: Field, levels: np.ndarray) -> list[np.ndarray]:
    """The rows of each class, if the label has classes and most rows are in large ones."""
    count = choice_count(label)
    if count > _MOST_CLASSES or not has_classes(label):
        return []
    groups = [np.flatnonzero(levels[:, 0] == at) for at in range(count)]
    sizes = [len(rows) for rows in groups if len(rows) >= _FEWEST_ROWS]
    return groups if len(sizes) > 1 and sum(sizes) >= 0.8 * sum(map(len, groups)) else []


def _order_categories(
    fields: dict[str, Field],
    columns: Mapping[str, Observed],
    levels: dict[str, np.ndarray],
    groups: list[np.ndarray],
) -> None:
    """List categories that have no order of their own in the one that correlates most."""
    names = [
        name
        for name, own in levels.items()
        if len(fields[name].choices or ()) > 2 and own.shape[1] == 1
        if fields[name].type in types.TEXT or columns[name].categories.has_stand_ins  # type: ignore[union-attr]
    ]
    if not names or len(levels) < 2:
        return
    scores, places = _scores_within(np.hstack([*levels.values()]), groups), _places(levels)
    for name in 2 * names:  # twice, since each order builds on the others
        field, own = fields[name], levels[name][:, 0]
        counts = np.bincount(own[own >= 0], minlength=choice_count(field))
        sums = [np.bincount(own + 1, each, len(counts) + 1)[1:] for each in scores.T]
        means = np.delete(sums, places[name], 0) / np.maximum(counts, 1)
        _, strengths, directions = np.linalg.svd(means * np.sqrt(counts), full_matrices=False)
        # Noise alone would give about the sum of the roots of the two sizes.
        if strengths[0] < np.sqrt(means.shape).sum() + 1.5:
            continue
        position = directions[0] / np.sqrt(np.maximum(counts, 1))
        order = np.argsort(position if position[0] < position[-1] else -position, kind="stable")
        for other, each in fields.items():
            if name in (other, each.choice_of):
                listed = {key: getattr(each, key) for key in ("choices", "weights")}
                fields[other] = each.replace(
                    **{k: v and [v[at] for at in order] for k, v in listed.items()}
                )
        levels[name] = np.append(np.argsort(order), -1)[levels[name]]
        scores[:, places[name]] = _scores_within(levels[name], groups)


def _scores_within(levels: np.ndarray, groups: list[np.ndarray]) -> np.ndarray:
    """The normal scores of each record among those of its class."""
    scores = np.zeros(levels.shape)
    for rows in groups or [np.arange(len(levels))]:
        scores[rows] = Scores(levels[rows]).values
    return scores


def _correlations(
    levels: Mapping[str, np.ndarray], groups: list[np.ndarray]
) -> tuple[dict[str, Any], list[dict[str, Any]]]:
    """Each field's own ``correlations``, and for each class those that it has in their place."""
    nothing: list[dict[str, Any]] = [{} for _ in groups]
    table = np.hstack([*levels.values()])
    large = [rows for rows in groups if len(rows) >= _FEWEST_ROWS] or [np.arange(len(table))]
    samples = [Scores(table[rows]) for rows in large]
    if not any(sample.are_dependent() for sample in samples):
        return {}, nothing
    strengths = np.max([np.abs(sample.observed).max(0) for sample in samples], 0)
    places, count, picked = _places(levels), 0, set()
    for name in sorted(levels, key=lambda name: -strengths[places[name]].max()):
        if (
            strengths[places[name]].max() >= _WEAKEST
            and count + len(places[name]) <= MOST_VARIABLES
        ):
            picked.add(name)
            count += len(places[name])
    kept = np.array([at for name in levels if name in picked for at in places[name]], int)
    places = _places({name: own for name, own in levels.items() if name in picked})
    if not places:
        return {}, nothing
    matrices = [sample.latent()[np.ix_(kept, kept)] for sample in samples]
    pooled = np.average(matrices, 0, [len(rows) for rows in large])
    if not groups or len(large) * count**2 > 2 * _MOST_CORRELATIONS:
        return described(pooled, places), nothing
    # A class with few rows for its many variables borrows from the others.
    own = (
        described((len(rows) * matrix + count * pooled) / (len(rows) + count), places)
        for rows, matrix in zip(large, matrices)
    )
    by_class = [next(own) if len(rows) >= _FEWEST_ROWS else {} for rows in groups]
    return described(pooled, places) if len(large) < len(groups) else {}, by_class


def _cases(field: Field, column: Observed, label: Observed, groups: list[np.ndarray]) -> list[Keys]:
    """The keys that describe the field in each class. A small class has none of its own."""
    # A field that determines the label goes on doing so only if every class has its own weights.
    fewest = (
        1 if field.choices and column.is_single and _determines(column, label) else _FEWEST_ROWS
    )
    rows = np.cumsum(column.counts > 0) - 1
    held = [rows[group[column.counts[group] > 0]] for group in groups]
    own = [each if len(group) >= fewest else each[:0] for each, group in zip(held, groups)]
    cases = kind_of(field).infer_cases(field, column, own)
    for case, each, group in zip(cases, held, groups):
        if field.present < 1 and len(group) >= _FEWEST_ROWS:
            case["present"] = rounded(len(each) / len(group))
    return cases


def _determines(column: Observed, label: Observed) -> bool:
    return label.is_single and determined_codes(label, column) is not None


def _differ(levels: np.ndarray, groups: list[np.ndarray]) -> bool:
    """Whether the mean of some place differs between the classes by more than chance."""
    scores = Scores(levels).values
    squares = sum(scores[rows].sum(0) ** 2 / len(rows) for rows in groups if len(rows))
    return bool(np.max(squares) > 2 * len(groups) + 12)


def _places(levels: Mapping[str, np.ndarray]) -> dict[str, range]:
    """Where each field's variables stand among them all."""
    ends = np.cumsum([own.shape[1] for own in levels.values()])
    return {name: range(end - levels[name].shape[1], end) for name, end in zip(levels, ends)}
