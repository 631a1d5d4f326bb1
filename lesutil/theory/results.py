"""Every checked result of the book, in the book's order."""

from lesutil.theory import (
    certificate_checks,
    deviation,
    finite_sample,
    kernels,
    main_theorem,
    martingale,
    sgd,
    sharpness,
)
from lesutil.theory.checks import Result

RESULTS = tuple(
    value
    for chapter in (martingale, deviation, main_theorem, kernels, sgd, finite_sample, sharpness, certificate_checks)
    for value in vars(chapter).values()
    if isinstance(value, Result)
)
