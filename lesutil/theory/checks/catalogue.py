"""Every checked result of the book."""

from lesutil.theory.checking import Result
from lesutil.theory.checks import (
    certificate_checks,
    deviation,
    finite_sample,
    kernels,
    main_theorem,
    martingale,
    sgd,
    sharpness,
)

RESULTS = tuple(
    value
    for chapter in (martingale, deviation, main_theorem, kernels, sgd, finite_sample, sharpness, certificate_checks)
    for value in vars(chapter).values()
    if isinstance(value, Result)
)
