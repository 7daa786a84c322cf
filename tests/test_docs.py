import os
import re
import shlex

import pandas as pd
import pytest

import petaudio
from petaudio.cli.main import command_parser
from tests.support import REPOSITORY, plan, write_lines, write_noise, write_tones

PAGES = [REPOSITORY / "README.md", *sorted(REPOSITORY.glob("docs/*.md"))]


def examples(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)
    return [code for code in blocks if os.environ.get("PETAUDIO_TEST_FLOOR") or "With Petastorm installed" not in code]


@pytest.fixture(scope="module")
def calls(tmp_path_factory):
    """A manifest of 20 clips by five speakers for each of three days."""
    folder = tmp_path_factory.mktemp("calls")
    for day in (1, 2, 3):
        rows = []
        for uid in range(100 * day, 100 * day + 20):
            write_noise(folder / f"{uid}.wav", 0.1, seed=uid)
            rows.append({"audio_filepath": f"{uid}.wav", "uid": uid, "text": "thank ewe", "speaker": uid % 5})
        write_lines(folder / f"day-{day}.json", rows)
    return folder


@pytest.mark.own_spark
@pytest.mark.parametrize("page", filter(examples, PAGES), ids=lambda page: page.name)
def test_the_examples_run(page, spark, notes, note_dataset, calls, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "nsynth").symlink_to(notes.parent)
    (tmp_path / "calls").symlink_to(calls)
    for count in range(1, 6):
        write_tones(tmp_path / "recordings" / f"{count}.flac", [440] * count)
    spec = petaudio.make_transform_spec("nsynth")
    rows = pd.read_json(notes, orient="index")[["note_str", "pitch", "velocity"]].values.tolist()
    frame = spark.createDataFrame(rows, ["note_str", "pitch", "velocity"])
    given = {"petaudio": petaudio, "spark": spark, "spec": spec, "dataset": note_dataset, "df": frame}
    names = given | {"plan": plan(notes, spec)}
    for code in examples(page):  # Spark's working directory is not this test's.
        exec(
            re.sub(r'"(nsynth/|out/|recordings/)', rf'"{tmp_path}/\1', code).replace(
                "file:///tmp", f"file://{tmp_path}"
            ),
            names,
        )
    spark.conf.unset(petaudio.SparkDatasetConverter.PARENT_CACHE_DIR_URL_CONF)
    for made in [value for value in names.values() if isinstance(value, petaudio.TransformSpec)]:
        assert next(iter(petaudio.make_torch_dataloader(names["dataset"], made, batch_size=8)))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)(.+?)\)", page.read_text())):
        headings = re.findall(r"^#+ (.*)", (page.parent / (target or page.name)).read_text(), re.MULTILINE)
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in headings]


def test_commands_use_only_flags_that_exist():
    text = "".join(block for page in PAGES for block in re.findall(r"```sh\n(.*?)```", page.read_text(), re.DOTALL))
    text = text.replace("spark-submit jobs/convert.py", "petaudio convert")
    text = text.replace("spark-submit jobs/edit.py", "petaudio")
    commands = re.findall(r"^petaudio (.*)", text, re.M)
    assert commands
    for name, *words in (shlex.split(command, comments=True) for command in commands):
        command_parser(name).parse_intermixed_args(words)
