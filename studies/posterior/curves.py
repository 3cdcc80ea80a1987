"""Curves that follow from a posterior, with credible bands."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import jax.numpy as jnp
import numpy as np
from scipy.special import ndtri

from bhpop.catalogs.posterior import QUANTILES, Posterior
from bhpop.populations.core.binaries import REDSHIFT_COLUMNS, binary_columns
from bhpop.populations.core.formula import Scope, select_draws
from bhpop.populations.core.marginals import (
    MASS_RATIOS,
    Marginals,
    marginals,
    needed_fineness,
    spin_marginal,
)
from bhpop.populations.core.numerics import Array
from bhpop.populations.core.population import Population
from bhpop.populations.core.quadrature import rate_redshift
from bhpop.populations.model import Model
from bhpop.populations.stellar.population import TAPER_START, ProgenitorPopulation
from bhpop.runtime.compute import kernel, over_draws, using
from bhpop.runtime.errors import InputError, ModelError, unknown
from bhpop.studies.posterior.carbon import GapEdge

CURVE_DRAWS = 512
type Numbers = Sequence[float] | np.ndarray
PRIOR_DRAWS = 20_000
# ln of something about the stars: of a scope, or of ln masses and a scope.
type Stage = Callable[..., Array]


@dataclass(frozen=True)
class Band:
    """A curve for each posterior draw, as (draws, points), with its median and 90% interval."""

    x: np.ndarray
    draws: np.ndarray

    @property
    def q05(self) -> np.ndarray:
        """The band's lower end."""
        return np.asarray(np.quantile(self.draws, 0.05, axis=0))

    @property
    def median(self) -> np.ndarray:
        """The median at each point."""
        return np.asarray(np.median(self.draws, axis=0))

    @property
    def q95(self) -> np.ndarray:
        """The band's upper end."""
        return np.asarray(np.quantile(self.draws, 0.95, axis=0))

    def table(self) -> dict[str, list[float]]:
        """The points, the median and both ends, as lists."""
        return {name: getattr(self, name).tolist() for name in ("x", *QUANTILES)}

    def __repr__(self) -> str:
        rows = np.column_stack(list(self.table().values()))
        return "Band of x, q05, median, q95:\n" + np.array2string(rows, precision=4, threshold=60)


class PosteriorCurves:
    """Rates are per Gpc³ and source-frame year; masses are source-frame solar masses."""

    def __init__(self, model: Model, posterior: Posterior) -> None:
        self.model, self.posterior, self.population = model, posterior, model.population
        self._marginals: dict[float, Marginals] = {}
        # The parts whose rates add up to the posterior's `rate`.
        self._siblings = [self]

    @cached_property
    def channels(self) -> dict[str, PosteriorCurves]:
        """Each channel of a mixture by its name, with curves of its own; else empty."""
        channels = {
            n: PosteriorCurves(self.model, self.posterior) for n in self.population.channels
        }
        for name, curves in channels.items():
            curves.population = self.population.channels[name]
            curves._siblings = [*channels.values()]
        return channels

    @cached_property
    def _rows(self) -> np.ndarray:
        return self.posterior.spread_rows(CURVE_DRAWS)

    @cached_property
    def _values(self) -> dict[str, np.ndarray]:
        return self.model.values_of(select_draws(self.posterior.draws, self._rows))

    def _at(self, redshift: float) -> Marginals:
        self._check_redshift(redshift)
        if redshift not in self._marginals:
            self._marginals[redshift] = marginals(
                self.population, self._values, redshift, self._fineness
            )
        return self._marginals[redshift]

    @cached_property
    def _fineness(self) -> int:
        return needed_fineness(self.population, self._values)

    def _check_redshift(self, redshift: float) -> None:
        if not 0 <= redshift <= self.model.limits.max_redshift:
            limit = self.model.limits.max_redshift
            raise InputError(f"the population spans z = 0 to {limit:g}, not {redshift:g}")

    def _total(self, redshift: float) -> np.ndarray:
        if "rate" not in self.posterior.draws:
            raise InputError("uncorrected neural draws have no rate; infer with --injections")
        anchor = self._log_whole(rate_redshift(self.model.limits))
        return self.posterior["rate"][self._rows] * np.exp(self._at(redshift).log_total - anchor)

    def _log_whole(self, redshift: float) -> np.ndarray:
        totals = np.array([part._at(redshift).log_total for part in self._siblings], float)
        return np.logaddexp.reduce(totals)

    def branching_fraction(self, redshifts: Numbers | None = None) -> Band:
        """For one of `channels`: its share of all mergers, against redshift."""
        return self._over_redshift(
            lambda z: np.exp(self._at(z).log_total - self._log_whole(z)), redshifts
        )

    def spin_distribution(self, spin: str | None = None, redshift: float | None = None) -> Band:
        """The density of one spin, by default the first that the model takes, at z = 0.2."""
        redshift = rate_redshift(self.model.limits) if redshift is None else redshift
        self._check_redshift(redshift)
        if not (known := self.population.spin_columns):
            raise ModelError(
                f"{self.model.name} has no spin model: spins are uniform and isotropic"
            )
        if spin and spin not in known:
            raise unknown("spin", spin, known)
        return Band(*spin_marginal(self.population, self._values, spin or known[0], redshift))

    def _over_redshift(self, curve: Callable[[float], np.ndarray], at: Numbers | None) -> Band:
        farthest = self.model.limits.max_redshift
        z = np.expm1(np.linspace(0, np.log1p(farthest), 7)).clip(max=farthest) if at is None else at
        return Band(np.ravel(z), np.column_stack([curve(float(one)) for one in np.ravel(z)]))

    def mass_spectrum(self, redshift: float | None = None, masses: Numbers | None = None) -> Band:
        """dR/dm1, by default at z = 0.2."""
        limits = self.model.limits
        redshift = rate_redshift(limits) if redshift is None else redshift
        grid = np.geomspace(limits.min_mass, limits.max_mass, 200) if masses is None else masses
        density = self._at(redshift).mass_density(np.ravel(grid))
        return Band(np.ravel(grid), self._total(redshift)[:, None] * density)

    def mass_ratio_distribution(self, redshift: float | None = None) -> Band:
        """p(q), by default at z = 0.2."""
        redshift = rate_redshift(self.model.limits) if redshift is None else redshift
        return Band(MASS_RATIOS, self._at(redshift).ratio_density)

    def rate_history(
        self, redshifts: Numbers | None = None, above: float = 0.0, below: float = np.inf
    ) -> Band:
        """R(z) of mergers whose m1 lies between `above` and `below`."""
        if not above < below:
            raise InputError(f"no mass is above {above:g} and below {below:g}")

        def rate(z: float) -> np.ndarray:
            share = self._at(z).share_below(below) - self._at(z).share_below(above)
            return np.asarray(self._total(z) * share)

        return self._over_redshift(rate, redshifts)

    def mass_percentile(self, redshifts: Numbers | None = None, percent: float = 99.0) -> Band:
        """The m1 below which `percent` of mergers lie, against redshift."""
        if not 1 <= percent < 100:
            raise InputError(
                f"give the percentile in percent, from 1 to below 100, not {percent:g}"
            )
        return self._over_redshift(lambda z: self._at(z).mass_quantile(percent / 100), redshifts)

    def growth(self) -> np.ndarray | None:
        """Draws that are positive where the mass scale grows with redshift; None if it cannot.

        Without the model's own measure of growth, m_99% at z = 1 is compared with that at z = 0.
        """
        model = self.model
        if model.growth is not None:
            growth = model.evaluate(model.growth, model.values_of(self.posterior.draws))
        elif self.population.masses_evolve:
            growth = np.diff(self.mass_percentile([0, min(1, model.limits.max_redshift)]).draws)[
                :, 0
            ]
        else:
            return None
        return growth if np.ptp(growth) else None

    def growth_credibility(self) -> float | None:
        """The probability that the mass scale grows with redshift; None if it cannot change."""
        growth = self.growth()
        return None if growth is None else float(np.mean(growth > 0))

    def fingerprint(self) -> list[float]:
        """A few numbers that change with the model's physics, and not with its file's layout."""
        redshifts = (rate_redshift(self.model.limits), self.model.limits.max_redshift)
        sections = [
            (
                m.log_total,
                m.mass_quantile(0.5),
                m.mass_quantile(0.99),
                m.ratio_density @ MASS_RATIOS,
            )
            for m in map(self._at, redshifts)
        ]
        return [float(np.median(column)) for section in sections for column in section]

    def reproduces(self, fingerprint: Sequence[float], tolerance: float) -> bool:
        """Whether the model still gives a saved fit's `fingerprint`."""
        return bool(np.allclose(self.fingerprint(), fingerprint, rtol=0.003, atol=tolerance))

    @property
    def _chain(self) -> ProgenitorPopulation:
        if self.population.stars is None:
            raise ModelError(f"{self.model.name} has no progenitors: it is given as a density")
        return self.population.stars

    def _log_curves(self, stage: Stage, span: Numbers, redshift: float) -> Band:
        log_masses = np.linspace(span[0], span[1], 400)
        return Band(np.exp(log_masses), self._of_stars(stage, log_masses, redshift))

    def _of_stars(self, stage: Stage, log_masses: np.ndarray | None, redshift: float) -> np.ndarray:
        self._check_redshift(redshift)
        with using("single"):
            logs = _curves(stage, self._chain, self.population, log_masses, redshift, self._values)
        return np.exp(np.asarray(logs, float))

    def largest_remnant(self, redshifts: Numbers | None = None) -> Band:
        """The pile-up: the heaviest median remnant below the gap, at a typical metallicity."""
        stage = self._chain.log_largest_remnant
        return self._over_redshift(partial(self._of_stars, stage, None), redshifts)

    def metallicity(self, redshifts: Numbers | None = None) -> Band:
        """The geometric mean of the metal fraction Z of the mergers' stars, against redshift."""
        if not self._chain.history:
            raise ModelError(f"the stars of {self.model.name} have no spread of metallicities")
        return self._over_redshift(partial(self._of_stars, _log_metallicity, None), redshifts)

    def progenitor_function(self, redshift: float = 0.0) -> Band:
        """dN/dM of progenitors, in the model's own scale (1 at 20 M☉ for the built-in one)."""
        band = self._log_curves(
            self._chain.log_progenitors, self._chain.log_progenitor_range, redshift
        )
        return Band(band.x, band.draws / band.x)

    def remnant_map(self, redshift: float = 0.0, percent: float = 50.0) -> Band:
        """The median remnant mass against progenitor mass, or another percentile of its scatter."""
        band = self._log_curves(self._chain.log_remnant, self._chain.log_progenitor_range, redshift)
        scatter = np.exp(self._values["sigma"] * ndtri(percent / 100))[:, None]
        return Band(band.x, np.where(band.draws < 1e-5, 0, band.draws * scatter))

    def black_hole_function(self, redshift: float = 0.0, first_generation: bool = False) -> Band:
        """dN/dm of single black holes before pairing, on the scale of `progenitor_function`."""
        chain = replace(self._chain, second_generation=False) if first_generation else self._chain
        span = np.log([TAPER_START, self.model.limits.max_mass])
        return self._log_curves(chain.log_mass_function, span, redshift)

    def carbon_rate(self, table: str | Path | None = None) -> dict[str, np.ndarray]:
        """Draws of `sigma_c12` and `s_300` from `m_bh_max`, and whether each is `extrapolated`.

        `table` has the columns sigma_c12 and edge_mass; the default is an approximation.
        """
        return GapEdge.read(table).reaction_rate(self.posterior["m_bh_max"])


def _log_metallicity(scope: Scope) -> Array:
    return jnp.log(scope["metallicity"])


@partial(kernel, static_argnums=(0, 1, 2))
def _curves(
    stage: Stage,
    stars: ProgenitorPopulation,
    population: Population,
    log_masses: Array,
    redshift: Array,
    draws: Scope,
) -> Array:
    def one(values: Scope) -> Array:
        columns = binary_columns(REDSHIFT_COLUMNS, None, None, redshift)
        scope = stars.typical(population.scope(columns, values))
        return stage(scope) if log_masses is None else stage(log_masses, scope)

    return over_draws(one, draws)


def growth_record(fit: PosteriorCurves) -> dict[str, float | None]:
    """The credibility of growth beside the prior's, which uninformative data merely repeat."""
    credibility = before = fit.growth_credibility()
    if credibility is not None:
        prior = Posterior(fit.model.flattened(fit.model.draw_prior(PRIOR_DRAWS)))
        before = PosteriorCurves(fit.model, prior).growth_credibility()
    return {"growth_credibility": credibility, "prior_growth_credibility": before}
