"""The operators of a formula's right side, worked out by the rules of R's `terms()`.

A term is a set of variables, held as the bits of an integer.
"""

import functools
import itertools
import operator
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

type Token = int | str  # a variable's index, or a sign, a bracket or a whole number as written
type Terms = list[int]

# How tightly each operator binds. A sign before a term comes between ":" and "^".
PRECEDENCE = {"+": 1, "-": 1, "*": 2, "/": 2, "%in%": 3, ":": 4, "^": 6}
SIGN = 5
MAX_TERMS, MAX_PRODUCTS, MAX_DEPTH = 50_000, 2_000_000, 100


class TooManyTerms(ValueError):
    pass


def expanded(tokens: Sequence[Token]) -> tuple[list[tuple[int, ...]], bool]:
    """Each term's variables, lower orders first, and whether there is an intercept.

    It raises SyntaxError if the tokens are no formula.
    """
    reader = _Reader(list(reversed(tokens)))
    terms = reader.read(0)
    if reader.unread:
        raise SyntaxError
    return [_variables(term) for term in sorted(terms, key=int.bit_count)], reader.intercept


@dataclass
class _Reader:
    unread: list[Token]  # with the next one last
    intercept: bool = True  # as the latest 0 or 1 has left it, wherever that stood
    is_subtracting: bool = False
    depth: int = 0
    products: int = 0  # formed so far

    def read(self, least: int) -> Terms:
        """The terms up to the first operator that binds no tighter than `least`."""
        self.depth += 1
        if self.depth > MAX_DEPTH:
            raise SyntaxError
        terms = self._operand()
        while self.unread and PRECEDENCE.get(sign := str(self.unread[-1]), 0) > least:
            self.unread.pop()
            if sign == "+":  # repeats go at the end, so that a long sum takes linear time
                terms += self.read(PRECEDENCE[sign])
            else:
                terms = self._applied(sign, _distinct(terms))
        self.depth -= 1
        return _distinct(terms)

    def _operand(self) -> Terms:
        match token := self._next():
            case int():
                return [1 << token]
            case "0" | "1":
                self.intercept = (token == "1") != self.is_subtracting
                return []
            case "+":
                return self.read(SIGN)
            case "-":
                self._subtracted(SIGN)
                return []
            case "(":
                terms = self.read(0)
                if self._next() == ")":
                    return terms
        raise SyntaxError

    def _applied(self, sign: str, left: Terms) -> Terms:
        if sign == "^":
            return self._power(left, self._exponent())
        if sign == "-":
            unwanted = set(self._subtracted(PRECEDENCE[sign]))
            return [term for term in left if term not in unwanted]
        right = self.read(PRECEDENCE[sign])
        if sign == ":" or not left:  # in R, nothing crossed with anything is nothing
            return self._interactions(left, right)
        if sign == "*":
            return left + right + self._interactions(left, right)
        if sign == "/":
            return left + self._interactions([_union(left)], right)
        return self._interactions(left, [_union(right)])  # %in%

    def _subtracted(self, least: int) -> Terms:
        self.is_subtracting = not self.is_subtracting
        terms = self.read(least)
        self.is_subtracting = not self.is_subtracting
        return terms

    def _exponent(self) -> int:
        is_bracketed = self.unread[-1:] == ["("]
        *_, digits = (self._next() for _ in range(1 + is_bracketed))
        if not (isinstance(digits, str) and digits.isdecimal() and digits.strip("0")):
            raise SyntaxError
        if (is_bracketed and self._next() != ")") or self.unread[-1:] == ["^"]:
            raise SyntaxError
        return int(digits[:9])

    def _power(self, base: Terms, exponent: int) -> Terms:
        terms = base
        for _ in range(min(exponent, len(base) + 1) - 1):  # a higher power adds nothing
            terms = self._interactions(base, terms)
        return terms

    def _interactions(self, left: Terms, right: Terms) -> Terms:
        self.products += len(left) * len(right)
        if self.products > MAX_PRODUCTS:
            raise TooManyTerms
        return _distinct(a | b for a, b in itertools.product(left, right))

    def _next(self) -> Token:
        if not self.unread:
            raise SyntaxError
        return self.unread.pop()


def _distinct(terms: Iterable[int]) -> Terms:
    distinct = list(dict.fromkeys(terms))
    if len(distinct) > MAX_TERMS:
        raise TooManyTerms
    return distinct


def _union(terms: Terms) -> int:
    return functools.reduce(operator.or_, terms, 0)


def _variables(term: int) -> tuple[int, ...]:
    found = []
    while term:
        found.append(highest := term.bit_length() - 1)
        term ^= 1 << highest
    return tuple(reversed(found))
