"""The result of `attribute`, whose values are predicted."""

from lesutil.results.calibration import Calibration
from lesutil.results.leave_one_out import LeaveOneOut


class Attribution(LeaveOneOut):
    """What `attribute` gives. Its values are predicted, so M_beta and B are too, and they have no upper limit.

    `held_out_loss`, `own_effect`, D and `gap()` come from the true runs without each tenth. If the `calibration` is not
    clear of chance, `top`, `explain` and the report name no rows.
    """

    @property
    def calibration(self) -> Calibration:
        """How well the prediction foretold the runs: its `agreement`, `p_value`, `slope`, `low` and `high`."""
        calibration = self._contents.details.calibration
        assert calibration is not None
        return calibration
