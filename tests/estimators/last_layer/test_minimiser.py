import pytest
from torch import nn

from lesutil.estimators.last_layer.leave_one_out import finished_head


@pytest.mark.parametrize("shape", [{"m": 40, "d": 4}, {"m": 10, "d": 25}, {"m": 10, "d": 9}])
def test_the_finished_head_is_the_minimiser(make_case, assert_within, shape):
    case = make_case(**shape)
    finished = nn.utils.parameters_to_vector(finished_head(case.model, case.train, case.l2).parameters())
    assert_within(finished.detach(), case.minimiser(case.theta()))
