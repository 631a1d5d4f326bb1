"""How well `attribute`'s prediction foretold the runs that it was made from."""

from dataclasses import dataclass

LEVEL = 0.05
NOT_CLEAR = (
    "The predicted effects are not clear of chance: in the runs that checked them, the luck of the seed hid what the "
    "rows do. So no rows are named. Try several hundred test points or more, a training that has settled, or runs=30."
)


@dataclass(frozen=True)
class Calibration:
    """Each run lacked a tenth of the rows, and the other networks foretold what that did to its test points.

    Attributes:
        agreement: the cosine between foretold and observed, from -1 to 1. It is low even for a good prediction, since
            one run is mostly the noise of its seed.
        p_value: the chance of as good an agreement if each run were foretold from the wrong tenth.
        slope: of observed on foretold. The values have been scaled by it.
        low: with `high`, a 95% interval for the slope. The sizes of the values are as unsure as that.
        high: its other end.
    """

    agreement: float
    p_value: float
    slope: float
    low: float
    high: float

    @property
    def is_clear(self) -> bool:
        """Whether the prediction is clear of chance, at the 5% level."""
        return self.p_value <= LEVEL and self.slope > 0

    def __repr__(self) -> str:
        verdict = "clear of chance" if self.is_clear else "not clear of chance"
        return (
            f"{verdict}: agreement {self.agreement:.2f}, p = {self.p_value:.1g}; "
            f"slope {self.slope:.3g} ({self.low:.3g} to {self.high:.3g})"
        )
