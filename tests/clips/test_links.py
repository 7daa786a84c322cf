import numpy as np
import pytest
import soundfile

from tests.support import convert, write_lines


@pytest.mark.parametrize("extension", ["wav", "flac"])
@pytest.mark.parametrize("absolute", [False, True])
def test_dots_after_a_linked_folder_lead_where_the_system_goes(tmp_path, absolute, extension):
    for folder, level in (("store", 0.25), ("work", -0.5)):
        (tmp_path / folder / "clips").mkdir(parents=True)
        soundfile.write(tmp_path / folder / f"clips/a.{extension}", np.full(160, level), 16000)
    soundfile.write(tmp_path / f"work/clips/b.{extension}", np.full(160, 0.75), 16000)
    (tmp_path / "store/lists").mkdir()
    (tmp_path / "work/lists").symlink_to(tmp_path / "store/lists")
    start = f"{tmp_path}/work/lists/" if absolute else ""
    rows = [{"audio_filepath": f"{start}../clips/{name}.{extension}"} for name in "ab"]
    dataset = convert(write_lines(tmp_path / "work/lists/train.json", rows), tmp_path / "out", shuffle=False)
    assert [dataset[row]["audio"][0] for row in range(2)] == [0.25, 0.75]
