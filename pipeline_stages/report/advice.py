"""What a user should be told about a fit, in words. Fits and saved models hold only codes."""

import re

import numpy as np

from ..model.encoding import Encoding
from ..model.fitted import FittedModel
from ..model.listing import listed
from ..model.variables import FEW_LEVELS, TEXT, Variable, is_like_an_id
from ..numerics.fit import Fit, NoErrors, Status
from ..numerics.inference.covariance import CLASSICAL, Covariance

MOST_SETS, MOST_REPAIRS = 3, 20
# A number as a table may spell it. One with a leading zero is a code.
AMOUNT = re.compile(r"\s*[-+]?[$€£]?(?!0\d)[\d,]*\.?\d+([eE][-+]?\d+)?%?\s*")
FEW_DECIMALS, LEVELS_READ, MOSTLY = 10, 1000, 0.9


class FitWarning(UserWarning):
    """A fit has finished, with something that its user should know."""


def covariance_of(fit: Fit) -> Covariance:
    if fit.covariance is None:
        raise RuntimeError(f"This fit has no standard errors: {why_no_errors(fit)}.")
    return fit.covariance


def covariance_for_rows(fit: Fit, what: str) -> Covariance:
    covariance = covariance_of(fit)
    check_one_predictor(fit, what)
    if fit.absorbed:
        raise RuntimeError(
            f"{what} need the errors of the absorbed effects, which are not computed. "
            "Fit that column as a category, with C()."
        )
    return covariance


def check_one_predictor(fit: Fit, what: str) -> None:
    if len(fit.coefficients) > 1:
        raise RuntimeError(
            f"{what} need a single linear predictor, and a multinomial model has several."
        )


def why_no_errors(fit: Fit) -> str:
    stage = "NormalEquationRegression" if fit.family.is_quadratic else "GeneralizedLinearRegression"
    stage = "DivideAndConquerLogisticRegression" if fit.family.classes else stage
    return {
        NoErrors.PENALISED: "a penalty biases the estimates, so standard errors would mislead. "
        f"Use {stage} with regParam=0",
        NoErrors.BOUNDED: "an estimate at a bound has no normal distribution. "
        f"Use {stage} without bounds",
        NoErrors.DESCENT: "gradient descent does not compute standard errors. "
        f"Use {stage}, with up to 5,000 coefficients",
        NoErrors.HUBER: "Huber's loss does not give them. "
        'Use NormalEquationRegression with covarianceType="robust"',
    }[fit.no_errors or NoErrors.DESCENT]


def feature_names(fitted: FittedModel, estimates: np.ndarray) -> list[str]:
    """The features that some of a fit's `estimates` belong to."""
    positions = np.unique(fitted.fit.positions[estimates])
    names = fitted.encoding.names() if len(positions) else []
    return [names[at] for at in positions if at]


def concerns(fitted: FittedModel, max_iter: int) -> list[str]:
    of_levels = one_level(fitted), numbers_as_text(fitted.encoding)
    of_the_fit = dependence(fitted), rounding(fitted), _ending(fitted, max_iter)
    return [*filter(None, of_levels + of_the_fit)]


def numbers_as_text(encoding: Encoding) -> str:
    names = [variable.name for variable in encoding.variables if _spells_numbers(variable)]
    message = (
        f"The text in {listed(names)} spells numbers, and each is fitted as a level of its own. "
        "Cast amounts to double. If they are codes, say so in a formula: C(name)."
    )
    return message if names else ""


def _spells_numbers(variable: Variable) -> bool:
    """Whether it has many levels that read as numbers. Those with decimals need be fewer."""
    if variable.kind != TEXT or variable.is_declared or len(variable.levels) <= FEW_DECIMALS:
        return False
    some = variable.levels[:: 1 + len(variable.levels) // LEVELS_READ]
    numbers = [level for level in some if AMOUNT.fullmatch(level)]
    are_many = len(variable.levels) > FEW_LEVELS or any("." in number for number in numbers)
    return are_many and len(numbers) >= MOSTLY * len(some)


def new_levels(old: Encoding, grown: Encoding, rows: int) -> list[str]:
    """A warning for each category to which an update's `rows` bring a level each."""
    pairs = zip(old.categories().values(), grown.categories().values(), strict=True)
    counts = {now.name: len(now.levels) - len(was.levels) for was, now in pairs}
    return [
        f"{name!r} has {count:,} new levels in {rows:,} new rows, like an id. Check that column."
        for name, count in counts.items()
        if is_like_an_id(count, rows)
    ]


def repairs(encoding: Encoding) -> list[str]:
    """What was filled and what was pooled."""
    notes = []
    for heading, rows in {
        "Gaps filled": encoding.filled,
        "Pooled into (other)": encoding.pooled,
    }.items():
        shown = [f"{count:,} of {name!r}" for name, count in rows.items()][:MOST_REPAIRS]
        more = (
            f", and some in {len(rows) - len(shown):,} more columns"
            if len(rows) > len(shown)
            else ""
        )
        notes += [f"{heading}, in rows: {', '.join(shown)}{more}."] if rows else []
    return notes


def one_level(fitted: FittedModel) -> str:
    names = [v.name for v in fitted.encoding.variables if v.is_category and len(v.levels) == 1]
    message = f"Only one level of {listed(names)} is in the rows, so none is compared."
    return message if names else ""


def dependence(fitted: FittedModel) -> str:
    fit = fitted.fit
    if not len(fit.dropped):
        return ""
    names = fitted.encoding.names()
    within = f" within {fitted.encoding.absorbed.name!r}" if fitted.encoding.absorbed else ""
    message = (
        f"Dropped {listed([names[1 + at] for at in fit.dropped])}: constant{within}, or dependent "
        "on earlier features. Each has coefficient 0 and no standard error."
    )
    aliases = () if fit.aliases is None else fit.aliases.T
    sets = [np.flatnonzero(alias) for alias in aliases if np.count_nonzero(alias[1:]) > 1]
    if sets:
        shown = "; ".join(listed([names[at] for at in members]) for members in sets[:MOST_SETS])
        more = f"; and {len(sets) - MOST_SETS:,} more sets" if sets[MOST_SETS:] else ""
        message += " The coefficients of a dependent set depend on which member was dropped: "
        message += f"{shown}{more}."
    return message


def rounding(fitted: FittedModel) -> str:
    fit = fitted.fit
    if not len(fit.withheld):
        return ""
    names = [fitted.encoding.names()[at] for at in np.unique(fit.positions[fit.withheld])]
    clustered = fit.covariance and fit.covariance.clusters
    cause = (
        "their scores sum to zero in every cluster, as when a term picks out a single one"
        if clustered
        else "the rows that determine them are fitted exactly"
    )
    return (
        f"The standard errors of {listed(names)} are withheld, being nothing but rounding: "
        f"{cause}. "
        + ("Use more clusters, or leave the cluster columns unset." if clustered else "")
    ).strip()


def _ending(fitted: FittedModel, max_iter: int) -> str:
    fit, names = fitted.fit, feature_names(fitted, fitted.fit.separated)
    is_classifier = bool(fit.family.classes)
    has_sandwich = fit.covariance is not None and fit.covariance.kind != CLASSICAL
    # At any scale, this is a normal prior of unit variance on each standardised slope or level.
    weak = (fit.dispersion if fit.dispersion > 0 else 1.0) / fit.weight
    penalise = f"set regParam={weak:.1g}" + (", with classical errors" if has_sandwich else "")
    if fit.penalised and fit.status == Status.SEPARATED:
        penalise = "give them penaltyFactors above 0"
    match fit.status:
        case Status.SEPARATED if names:
            takes_firth = is_classifier and len(fit.coefficients) == 1 and fit.covariance
            firth = ", or firth=True" if takes_firth else ""
            terms = (term for term in fitted.encoding.terms if {*names} & {*term.column_names()})
            may_pool = any(variable.may_be_pooled for term in terms for variable in term.variables)
            merge = (
                "Merge such levels, as a higher minLevelCount does with rare ones,"
                if may_pool
                else "Leave such terms or rows out,"
            )
            return (
                f"{_separation(fit)} {listed(names)}: those coefficients have no proper estimate, "
                "and no p-values. New rows that have them are predicted with certainty. The other "
                f"terms stand. {merge} or {penalise}{firth}."
            )
        case Status.SEPARATED:
            return (
                "The coefficients grow without bound, so the fit has not converged: the labels "
                f"are separable. To hold them, {penalise}."
            )
        case Status.BOUNDARY:
            edge, link = ("1", "logit") if fit.family.has_trials else ("zero", "log")
            return (
                f"The best fit gives some rows a mean of {edge}, at the edge of what the link "
                f"allows, so its standard errors are not to be trusted. Use the {link} link."
            )
        case Status.STALLED:
            return (
                "The fit has not converged: rounding hides the way down, as features are nearly "
                "collinear or far from zero. Centre them, or raise regParam."
            )
        case Status.MAX_ITER:
            may_separate = is_classifier and not fit.penalised
            other = f", or {penalise}, if the classes are separable" if may_separate else ""
            if fit.family.label_rules and not fit.family.link.is_logarithmic:
                other = ", or use the log link"
            stop = f"The fit stopped at maxIter={max_iter} and has not converged."
            return f"{stop} Raise maxIter{other}."
    return ""


def _separation(fit: Fit) -> str:
    if fit.family.classes:
        return "The classes are separated by"
    edge = "all 0 or all 1" if fit.family.has_trials else "all zero"
    return f"The labels are {edge} in rows that are picked out by"
