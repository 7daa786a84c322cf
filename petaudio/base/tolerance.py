"""The limit on the bad rows that a conversion or an epoch puts up with."""

import numbers
from dataclasses import dataclass

from petaudio.base.checks import require_choice
from petaudio.errors import OptionError

_GRACE_ROWS = 3


@dataclass(frozen=True)
class Tolerance:
    on_error: str
    max_error_rate: float | None

    def __post_init__(self) -> None:
        require_choice("on_error", self.on_error, ("skip", "raise"))
        rate = self.max_error_rate
        if rate is not None and not (isinstance(rate, numbers.Real) and 0 <= rate <= 1):
            raise OptionError(
                f"max_error_rate={rate!r} must lie between 0 and 1, or be None for no limit "
                "(in YAML or key=value, null)"
            )

    def allowed(self, rows: int) -> int:
        """Count how many of `rows` may fail. The grace spares a small dataset, but never one that is all bad."""
        if self.on_error == "raise" or self.max_error_rate == 0:
            return 0
        if self.max_error_rate is None:
            return rows
        return max(int(self.max_error_rate * rows + 1e-9), min(_GRACE_ROWS, rows - 1))

    def allowed_in_share(self, rows: int, all_rows: int) -> int:
        """Count the failures allowed to a rank that has `rows` of `all_rows`, however few those are."""
        return max(self.allowed(rows), min(_GRACE_ROWS, self.allowed(all_rows)))
