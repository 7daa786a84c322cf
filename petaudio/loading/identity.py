"""What a loader's state records of its datasets besides their fingerprints, and what that tells when it is loaded."""

from collections.abc import Mapping, Sequence
from typing import Any

from petaudio.dataset.stored import Stored
from petaudio.errors import OptionError

_AFRESH = "to start an epoch afresh on these rows, call set_epoch"
_SAME_SPLIT = (
    "open the same dataset, with the same filters and the same split. A state from before dataset format 2 meets a new "
    "default: split() keeps each recording on one side, by its hash. For the earlier sides, pass it stable=False, or "
    "stable=True if it had that, and by='row_index' if it had no by"
)


def identity_of(datasets: Sequence[Stored]) -> dict[str, Any]:
    """Give the datasets' `versions`, unless all are the first, and the sampled `contents` of any plain Parquet."""
    versions, contents = [each.index.version for each in datasets], [each.sampled_content() for each in datasets]
    identity: dict[str, Any] = {"versions": versions} if set(versions) - {None, 1} else {}
    return identity | ({"contents": contents} if any(contents) else {})


def require_same_rows(state: Any, datasets: Sequence[Stored], fingerprints: str, identity: Mapping[str, Any]) -> None:
    """Refuse a state of another version, or of files that have been rewritten. Other faults are found later."""
    if not isinstance(state, Mapping) or "datasets" not in state:
        return
    if state["datasets"] == fingerprints:
        if "contents" in identity and state.get("contents", identity["contents"]) != identity["contents"]:
            raise OptionError(
                f"the loader's state is of other rows: the Parquet files in {datasets[0].url} have been rewritten "
                f"since it was saved; restore them, or {_AFRESH}"
            )
        return
    versions = state.get("versions", [1] * len(datasets))
    for stored, then in zip(datasets, versions if isinstance(versions, list) else (), strict=False):
        if (now := stored.index.version) is None or then == now or not isinstance(then, int):
            continue
        oldest = min(each.version for each in stored.index.earlier) if stored.index.earlier else now
        remedy = f"open that one, with petaudio.open_dataset({stored.url!r}, version={then})"
        if stored.index.written_to and then < oldest:
            remedy = "that one has been replaced, with overwrite=True or by compact()"
        raise OptionError(
            f"the loader's state is of other rows: it was saved on version {then}, and this loader has version {now} "
            f"of {stored.url}; {remedy}; or {_AFRESH}"
        )
    if any(stored.is_view for stored in datasets):
        raise OptionError(f"the loader's state is of other rows; {_SAME_SPLIT}; or {_AFRESH}")
