"""The options that differ from the arguments of the public functions. All others pass through."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import bhpop
from bhpop.runtime.errors import InputError

if TYPE_CHECKING:
    from bhpop.catalogs.events import Catalog
    from bhpop.catalogs.injections import Injections
    from bhpop.result import Result
    from bhpop.sbi_runs.estimator import Estimator

type Values = Mapping[str, float]


def save(
    *,
    out: Path,
    overwrite: bool = False,
    no_report: bool = False,
    pdf: bool = False,
    quiet: bool = False,
) -> dict[str, bool]:
    """The keywords of `Result.save`.

    Args:
        out: A new folder for the result.
        overwrite: Replace an earlier result in that folder.
        no_report: Skip the figures and report.html.
        pdf: Also save each figure as PDF.
        quiet: Print nothing but errors.
    """
    return {"overwrite": overwrite, "report": not no_report} | ({"pdf": True} if pdf else {})


def model(
    *,
    model: str,
    fix: Values | None = None,
    priors: Mapping[str, Any] | None = None,
    **options: Any,
) -> bhpop.Model:
    """A model with its settings.

    Args:
        model: A name from `bhpop models`, or your own FILE.py.
        fix: Hold a parameter constant.
        priors: A parameter's prior, such as "beta=Uniform(0, 4)".
    """
    for name in (fix or {}).keys() & (priors or {}).keys():
        raise InputError(f"{name} is given twice")
    return bhpop.model(model, priors={**(priors or {}), **(fix or {})}, **options)


def events(*, events: Sequence[Path], **options: Any) -> Catalog:
    """Events from files.

    Args:
        events: Files of posterior samples, or folders of them.
    """
    # Without a choice of events, the threshold is the injections' alone.
    if not options.keys() & {"select", "gwosc_tables"}:
        options.pop("max_far", None)
    return bhpop.read_events(events, **options)


def injections(
    *,
    injections: Sequence[Path],
    injection_columns: Mapping[str, str] | None = None,
    **options: Any,
) -> Injections:
    """Injections from files.

    Args:
        injections: One file, or one for each run.
        injection_columns: Their own name for each of bhpop's columns, such as prior=pdraw.
    """
    return bhpop.read_injections(*injections, columns=injection_columns, **options)


def network(
    *, network: Path | None = None, model: bhpop.Model | None = None, **options: Any
) -> Estimator:
    """A trained network.

    Args:
        network: A folder from `bhpop train`. Default: the network shipped for --model.
    """
    if not (choice := network or model):
        raise InputError("give --model for a shipped network, or --estimator for your own")
    return bhpop.estimator(choice, model=model, **options)


def calibrate(*, name: str | None = None, out: Path, **options: Any) -> Result:
    """A new detector.

    Args:
        name: Of the new detector. Default: that of the output folder.
        out: A new folder for the result.
    """
    return bhpop.calibrate(name=name or out.resolve().name, **options)


def recover(
    *,
    truth: Path | None = None,
    values: Values | None = None,
    network: Path | None = None,
    **options: Any,
) -> Result:
    """A recovery study.

    Args:
        truth: Draw truths from this fit's posterior, and not from the prior.
        values: Or fix them; the rest take typical values.
        network: For the neural route: a folder from `bhpop train`.
    """
    if truth and values:
        raise InputError("take the truths from --truth or from --set, not both")
    return bhpop.recover(truth=truth or values, network=network, **options)


def forecast(
    *,
    truth: Path | None = None,
    against: Path | None = None,
    against_model: str | None = None,
    against_fix: Values | None = None,
    scan: Mapping[str, str] | None = None,
    model: bhpop.Model | None = None,
    **options: Any,
) -> Result:
    """A forecast.

    Args:
        truth: A fit, whose events are kept and whose posterior gives the truths. Or start with no
            events, from --model at the values of --set.
        against: A rival fit of the same data.
        against_model: A rival model, or the file of a rival fit's own.
        against_fix: Fix this in the rival: --against-model, or else a copy of the truth.
        scan: Values to go through, such as shift=2,5,10 detector=o4b,et; any parameter's too.
    """
    if not (first := bhpop.load_fit(truth, model) if truth else model):
        raise InputError("give --truth FIT_DIR, or --model with its values in --set")
    if against and not against.exists():
        raise InputError(
            f"{against}: no such fit; to fix a value, use --against-fix, and to name a model, "
            "--against-model"
        )
    if against and against_fix:
        raise InputError("give the rival as --against FIT_DIR or with --against-fix, not both")
    rival: Any = against_fix
    if against:
        rival = bhpop.load_fit(against, against_model)
    elif against_model:
        rival = bhpop.model(against_model, priors=against_fix)
    lists: dict[str, list[Any]] = {
        name: [part.strip().replace("−", "-") for part in text.strip(",").split(",")]
        for name, text in (scan or {}).items()
    }
    if "detector" in lists:
        lists["detector"] = [text.split() for text in lists["detector"]]
    return bhpop.forecast(first, rival, scan=lists, **options)


def check(fit: Path, *, model: str | None = None, **options: Any) -> Result:
    """Checks of a saved fit.

    Args:
        fit: The folder of a fit.
        model: Your own FILE.py, if the fit was made with one.
    """
    return bhpop.check(bhpop.load_fit(fit, model), **options)


def models(*, verify: bool = False, model: bhpop.Model | None = None) -> str:
    """List models with their parameters, units and priors.

    Args:
        verify: Run the model checks on it.
    """
    if verify and not model:
        raise InputError("--verify needs a model")
    findings = bhpop.verify_model(model) if verify and model else {}
    tables = "\n\n".join(map(repr, bhpop.models(*filter(None, [model]))))
    return "\n".join([tables, *(f"{n.replace('_', ' ')}: {text}" for n, text in findings.items())])
