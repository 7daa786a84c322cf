import pytest

from petaudio import PetaudioError
from petaudio.storage import urls
from petaudio.storage.files import Storage
from petaudio.storage.patterns import expand


def test_file_urls_keep_their_odd_characters(tmp_path):
    (path := tmp_path / "C# 100%25 ?.json").touch()
    for url in (path, f"file://{path}", f"file:{path}", path.as_uri()):
        assert urls.normalize(url) == str(path)


def test_patterns_expand_in_order_and_a_real_name_is_no_pattern(tmp_path):
    for name in ("a9", "a10", "b[1]", "b1"):
        (tmp_path / name).touch()
    for pattern, names in {"a{9..10}": ["a9", "a10"], "a*": ["a10", "a9"], "b[1]": ["b[1]"]}.items():
        assert expand(f"{tmp_path}/{pattern}", Storage()) == [str(tmp_path / name) for name in names]
    with pytest.raises(PetaudioError, match="a11 not found"):
        expand(f"{tmp_path}/a{{9..11}}", Storage())
