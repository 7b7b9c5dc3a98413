"""The one loop of all iterative fits. What varies is the step."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ..fit import Status
from ..linalg.matrices import Array
from .problem import Problem


@dataclass(frozen=True)
class Solution:
    problem: Problem
    point: Array
    loss: float  # summed, without the penalty
    history: list[float]  # of the mean objective
    status: Status
    state: Any  # the method's last
    separated: Array = field(default_factory=lambda: np.zeros(0, int))  # raw, flat indices


class Method:
    """A way down a problem. Each of its states has a mean `objective`."""

    problem: Problem

    def start(self, point: Array) -> tuple[Any, list[float]]:
        """The first state, and the objectives up to it."""
        raise NotImplementedError

    def status(self, state: Any) -> Status | None:
        """Why the fit may stop here, if it may."""
        raise NotImplementedError

    def step(self, state: Any) -> Any:
        """The state after a trial that it has accepted or refused. None if it finds no way down."""
        raise NotImplementedError

    def solution(self, state: Any, history: list[float], status: Status) -> Solution:
        raise NotImplementedError


def solve(method: Method, start: Array, max_iter: int) -> Solution:
    state, history = method.start(start)
    while True:
        method.problem.data.report(state.objective)
        if status := method.status(state):
            return method.solution(state, history, status)
        if len(history) > max_iter:
            return method.solution(state, history, Status.MAX_ITER)
        if (following := method.step(state)) is None:
            return method.solution(state, history, Status.STALLED)
        state = following
        history.append(state.objective)
