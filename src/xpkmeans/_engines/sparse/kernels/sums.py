"""Sums in float64: of the centres' squares, over pairs of a row and a centre, and over clusters."""

import numpy as np

from ...._namespace import Array
from ...cpu.jit import inline, kernel
from ...cpu.simd.arithmetic import Vector, fill, lane, to_float64, total, vector_of
from ...cpu.simd.memory import LANES, load, prefetch, store
from ...cpu.tasks import Tasks, claim
from ...protocol import Tally

CELL = 4
"""For each column: the sums of w(x - a) and of w over the rows that store it, and their errors."""


@inline
def _add(sums: Vector, errors: Vector, terms: Vector) -> tuple[Vector, Vector]:
    """Knuth's two-sum, which keeps what each addition rounds away."""
    new = sums + terms
    taken = new - sums
    return new, errors + ((sums - (new - taken)) + (terms - taken))


@inline
def _post(before: float, amount: float, sign: float) -> float:
    return before + sign * amount if sign else amount


@kernel
def write_norms(centers: Array, norms: Array, tasks: Tasks) -> None:
    d = centers.shape[1]
    for center in claim(tasks):
        sums = errors = fill(LANES, 0.0)
        for column in range(0, d - d % LANES, LANES):
            values = to_float64(load(LANES, centers, center, column))
            sums, errors = _add(sums, errors, values * values)
        rest = total(errors)
        for value in centers[center, d - d % LANES :]:
            rest += np.float64(value) ** 2
        norms[center] = total(sums) + rest


@kernel
def write_overlaps(
    values: Array,
    columns: Array,
    starts: Array,
    rows: Array,
    lines: Array,
    table: Array,
    task_pairs: int,
    overlaps: Array,
    tasks: Tasks,
) -> None:
    """The rows of `overlaps` are the fields of an `Overlap`."""
    for task in claim(tasks):
        for pair in range(task * task_pairs, min((task + 1) * task_pairs, len(rows))):
            row, line = rows[pair], table[lines[pair]]
            gaps = squares = plain = 0.0
            for entry in range(starts[row], starts[row + 1]):
                met = np.float64(line[columns[entry]])
                gaps += (values[entry] - met) ** 2
                squares += met * met
                plain += met
            overlaps[0, pair], overlaps[1, pair], overlaps[2, pair] = gaps, squares, plain


@kernel
def write_moments(
    values: Array,
    columns: Array,
    starts: Array,
    weights: Array,
    members: Array,
    edges: Array,
    clusters: Array,
    anchors: Array,
    sign: float,
    tally: Tally,
    cells: Array,
    tasks: Tasks,
) -> None:
    """A task takes one cluster's rows in order, so the number of threads cannot change a bit.

    Cluster j has the rows `members[edges[j] : edges[j + 1]]`. Their moments are added to the tally
    with the `sign`, or replace it if that is 0. `cells` are zero between tasks.
    """
    zeros = fill(2, 0.0)
    for task in claim(tasks):
        cluster = clusters[task]
        anchor, count, totals, errors = anchors[cluster], 0, zeros, zeros
        for place in range(edges[cluster], edges[cluster + 1]):
            upcoming = starts[members[min(place + 2, len(members) - 1)]]
            prefetch(values, upcoming)
            prefetch(columns, upcoming)
            row, squares = members[place], 0.0
            weight = weights[row] if len(weights) else 1.0
            if weight == 0:
                continue
            for entry in range(starts[row], starts[row + 1]):
                column = columns[entry]
                gap = np.float64(values[entry]) - anchor[column]
                squares += gap * gap
                terms = vector_of(weight * gap, weight)
                sums, lost = _add(load(2, cells, column, 0), load(2, cells, column, 2), terms)
                store(sums, cells, column, 0)
                store(lost, cells, column, 2)
            totals, errors = _add(totals, errors, vector_of(weight * squares, weight))
            count += 1

        weight, lost_weight = lane(totals, 1), lane(errors, 1)
        offsets, kept, scatter = tally.offsets[cluster], tally.anchors[cluster], 0.0
        for column in range(len(anchor)):
            # The weight of the rows that are 0 here. If there are none, both pairs are equal.
            absent = (weight - cells[column, 1]) + (lost_weight - cells[column, 3])
            value = kept[column] = np.float64(anchor[column])
            offset = (cells[column, 0] - absent * value) + cells[column, 2]
            offsets[column] = _post(offsets[column], offset, sign)
            scatter += absent * value * value
            store(fill(CELL, 0.0), cells, column, 0)
        scatter += lane(totals + errors, 0)
        tally.scatter[cluster] = _post(tally.scatter[cluster], scatter, sign)
        tally.weights[cluster] = _post(tally.weights[cluster], weight + lost_weight, sign)
        tally.members[cluster] = _post(tally.members[cluster], float(count), sign)
