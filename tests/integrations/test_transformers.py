import pytest

from tests.integrations.test_ranks import launch, rows_in
from tests.support import numbered

pytestmark = pytest.mark.ranks
ROWS = list(range(37))


def test_the_trainer_trains_resumes_and_evaluates_each_row_once_on_two_ranks(tmp_path):
    url = numbered(tmp_path / "rows", len(ROWS)).url
    ranks = launch("trainer", 2, url, tmp_path, program="trainer_program")
    for epoch in (slice(5), slice(5, None)):
        assert rows_in([rank["whole"]["seen"][epoch] for rank in ranks]) == ROWS
    for rank in ranks:
        for resumed, done in zip(rank["resumed"], (2, 4, 5, 7, 9), strict=True):
            assert resumed["seen"] == rank["whole"]["seen"][done:]
            assert resumed["made"] == sum(map(len, resumed["seen"]))
        for predictions, labels, loss in rank["evaluated"]:
            assert predictions == labels and sorted(labels) == ROWS and loss == pytest.approx(18)
