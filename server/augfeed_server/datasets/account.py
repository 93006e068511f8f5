"""What became of every image, label file and object of a dataset, and whether too much was lost."""

import threading
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import TypedDict

from .codes import JUDGED_AS, LOSSES, Code, Unit
from .problems import Problem, counted, quoted

_MOST_LISTED = 10_000  # of one code; the rest are only counted
# A tiny dataset loses half of its objects by one slip.
_FEWEST_REFUSED, _FEWEST_CLIPPED = 3, 10
_BOOKED: tuple[Unit, ...] = ("image", "label file", "object")


class Balance(TypedDict):
    found: int  # the sum of the others
    served: int
    other_splits: int
    dropped: dict[str, int]  # by code


Books = dict[Unit, Balance]


class Account:
    """Of one reading of a dataset. Any thread may add to it."""

    def __init__(self, accepted: Collection[Code] = ()) -> None:
        self.accepted = accepted
        self.served = Counter[Unit]()
        self.other_splits = Counter[Unit]()
        self.served_by_class = Counter[str]()
        # What a code's amount is a share of, if not of the split. An unlisted image belongs to no split.
        self.wholes: dict[Code, int] = {}
        self._problems: list[Problem] = []
        self._listed = Counter[tuple[Code, bool]]()
        self._overflow: dict[tuple[Code, bool], Problem] = {}
        self._amounts = Counter[Code]()
        self._by_class = Counter[tuple[Code, str]]()
        self._dropped: defaultdict[Unit, Counter[Code]] = defaultdict(Counter)
        self._lock = threading.RLock()

    def add(self, problem: Problem, class_name: str = "", with_it: Mapping[Unit, int] | None = None) -> None:
        """`with_it` is what else is dropped, such as the objects of a label file."""
        code, kind = problem.code, (problem.code, problem.refuses)
        with self._lock:
            self._amounts[code] += problem.amount
            if class_name:
                self._by_class[code, class_name] += problem.amount
            if code.outcome == "dropped":
                self.drop(code, {code.unit: problem.amount, **(with_it or {})})
            self._listed[kind] += 1
            if self._listed[kind] <= _MOST_LISTED:
                self._problems.append(problem)
            else:
                before = self._overflow[kind].amount if kind in self._overflow else 0
                self._overflow[kind] = problem._replace(amount=before + problem.amount)

    def drop(self, code: Code, amounts: Mapping[Unit, int]) -> None:
        """Enters into the books alone what goes with a problem that is listed already."""
        with self._lock:
            for unit, amount in amounts.items():
                self._dropped[unit][code] += amount

    def amount(self, code: Code) -> int:
        return self._amounts[code]

    def refuse(self, problem: Problem) -> None:
        """For a problem that stops the feed whatever its amount, unless its code is accepted."""
        if problem.code not in self.accepted:
            problem = problem._replace(message=f"{problem.message}; {_way_out(problem.code)}", refuses=True)
        self.add(problem)

    def problems(self) -> list[Problem]:
        """With a refusal for each code that has lost too much. Call it once all is counted."""
        overflow = [
            problem._replace(message=f"{problem.message} (and others like it: {problem.amount:,} in all)")
            for problem in self._overflow.values()
        ]
        refusals = (self._refusal(code) for code in LOSSES)
        return [*self._problems, *overflow, *filter(None, refusals)]

    def books(self) -> Books:
        books = Books()
        for unit in _BOOKED:
            served, others, dropped = self.served[unit], self.other_splits[unit], +self._dropped[unit]
            books[unit] = Balance(
                found=served + others + dropped.total(),
                served=served,
                other_splits=others,
                dropped={str(code): amount for code, amount in dropped.items()},
            )
        return books

    def _refusal(self, judged: Code) -> Problem | None:
        codes = [judged, *(code for code, other in JUDGED_AS.items() if other is judged)]
        if not (present := [code for code in codes if self._amounts[code] and code not in self.accepted]):
            return None
        if not (loss := self._loss(judged, present)):
            return None
        first = next(problem for problem in self._problems if problem.code in present)
        cause = f"{loss}, such as: {first.message}; {LOSSES[judged]}; {_way_out(*present)}"
        return Problem(first.file, cause, present[0], 0, refuses=True)

    def _loss(self, judged: Code, codes: list[Code]) -> str | None:
        """What these codes lose, if it is most of the split or all of a class."""
        # No slip of the hand moves a mask out of its box.
        fewest = 1 if judged is Code.MASK_OUTSIDE_BOX else _FEWEST_REFUSED
        unit, names = judged.unit, " or ".join(map(str, codes))
        amount = sum(self._amounts[code] for code in codes)
        whole = self.wholes.get(judged) or self._in_split(unit)
        if amount >= fewest and 2 * amount > whole:
            return f"{amount:,} of {counted(whole, unit)} are {names}"
        lost, found = Counter[str](), self.served_by_class.copy()
        for (code, name), own in self._by_class.items():
            lost[name] += own * (code in codes)
            found[name] += own * (code.outcome == "dropped")
        for name, own in lost.items():
            # The few boxes of a rare class may well all cross the edge, and they are still served.
            if own >= max(found[name], _FEWEST_CLIPPED if self.served_by_class[name] else _FEWEST_REFUSED):
                return f"all {counted(own, unit)} of the class {quoted(name)} are {names}"
        return None

    def _in_split(self, unit: Unit) -> int:
        """What an option or the dataset itself leaves out would only water down the share of a loss."""
        dropped = self._dropped[unit].items()
        return self.served[unit] + sum(
            amount
            for code, amount in dropped
            if JUDGED_AS.get(code, code) in LOSSES and code.unit == unit and code not in self.wholes
        )


def _way_out(*codes: Code) -> str:
    return f"--option accept={','.join(map(str, codes))} serves it anyway"
