"""What a release promised: its public names, and the files that it stored.

Lines may be added to public.txt, and files to stored/. None that a release had may change or go,
except that a function may gain optional arguments and a built-in further parameters.
"""

import json
import re
from pathlib import Path

import numpy as np
import pytest
from surface import STORED, surface

import symdyn
from symdyn.core import dataset

HERE = Path(__file__).parent
CONTENTS = json.loads((STORED / "contents.json").read_text())


def test_the_public_names_are_the_pinned_ones():
    assert surface() == (HERE / "public.txt").read_text().splitlines()


def test_the_api_reference_lists_every_public_name():
    # Members follow from public.txt, and `make docs` fails if one of them has no entry.
    page = (HERE.parent.parent / "docs" / "api.md").read_text()
    listed = " ".join(re.findall(r"^```\{public\}\n(.*?)^```", page, re.M | re.S))
    assert sorted(listed.split()) == sorted(symdyn.__all__)


@pytest.mark.parametrize("name", CONTENTS)
def test_a_stored_result_opens_whole(name):
    assert dataset.as_plain_data(symdyn.open_result(STORED / name).to_dict()) == CONTENTS[name]


def test_every_kind_of_result_has_a_stored_file():
    source = "".join(path.read_text() for path in Path(symdyn.__file__).parent.rglob("*.py"))
    kinds = set(re.findall(r'_provenance\((?:\s*[\w.]+(?:\(.*?\))?,)?\s*"([a-z ]+)"', source))
    stored = {content["attrs"]["kind"] for content in CONTENTS.values()}
    assert kinds == {*stored, json.loads((STORED / "protocol.json").read_text())["kind"]}


@pytest.mark.parametrize("name", ["network", "consensus", "structured", "symmetric"])
def test_a_stored_model_file_gives_its_stored_result(name):
    stored = symdyn.open_result(STORED / f"{name}.nc")
    fresh = symdyn.load(STORED / f"{name}.toml").solve(stored.t)
    for quantity in stored:
        np.testing.assert_allclose(fresh[quantity], stored[quantity], atol=1e-7)


def test_a_later_format_is_refused(tmp_path):
    later = symdyn.open_result(STORED / "consensus.nc")
    later.attrs["format_version"] = dataset.FORMAT_VERSION + 1
    later.save(tmp_path / "later.nc")
    with pytest.raises(symdyn.ArgumentError, match="upgrade"):
        symdyn.open_result(tmp_path / "later.nc")
