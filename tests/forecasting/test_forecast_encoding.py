"""Categories, missing values, missing headers, spaces, compression and text encodings."""

import bz2
import gzip
import io
import lzma
import zipfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from forecast_cases import quiet, rows_of

from symdyn.core.caveats import collect_caveats
from symdyn.core.errors import ArgumentError, SymdynWarning
from symdyn.forecasting.tables import delimited, source

BASE = "age,debt,group,class label\n25,0.5,a,0\n31,2,b,1\n47,1,a,1\n52,5,b,0\n"
ROWS = ([[25, 0.5], [31, 2], [47, 1], [52, 5]], [-1, 1, 1, -1], list("abab"))
BODY = BASE.split("\n", 1)[1]
SPACED = BASE.replace("class label", '"class_label"').replace(",", " ")


def read_noting(*arguments, **options):
    with collect_caveats() as caveats:
        return rows_of(*arguments, **options), " ".join(caveats)


def zipped(*names):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for name in names:
            archive.writestr(name, BASE)
    return buffer.getvalue()


SAME = {
    "spaces": SPACED,
    "aligned": "Loans\n\n" + SPACED.replace(" ", " \t  ").replace("\n", " \r\n\r\n  "),
    "equal copies": pd.read_csv(io.StringIO(BASE)).iloc[:, [0, 1, 2, 1, 3, 3]].to_csv(index=False),
    "gzip": gzip.compress(SPACED.encode()),
    "bzip2": bz2.compress(BASE.encode()),
    "xz": lzma.compress(BASE.encode()),
    "zstd": pa.compress(BASE.encode(), "zstd", asbytes=True),
    "zip": zipped("loans/a.csv", "__MACOSX/loans/._a.csv"),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_file_as_people_get_it(saved, variant):
    rows, notes = read_noting(saved(SAME[variant]))
    assert rows == ROWS
    assert "the header is on line 3" in notes if variant == "aligned" else not notes


@pytest.mark.parametrize(("delimiter", "name"), [("\t", '"row {}"'), (" ", '"{}"'), (",", "{}")])
def test_the_row_names_of_r_are_left_out(saved, delimiter, name):
    header, *lines = SPACED.replace(" ", delimiter).splitlines()
    named = [name.format(number) + delimiter + line for number, line in enumerate(lines, 1)]
    for top in (header, "rownames" + delimiter + header):
        rows, notes = read_noting(saved("\n".join([top, *named])))
        assert rows == ROWS
        assert "saved row index" in notes


@pytest.mark.parametrize(
    "content",
    [
        BODY,
        "\ufeff" + BODY.replace(",", ", ").replace("\n", ",\n"),
        BODY.replace(",", ";").replace(".", ","),
        "\ufeff" + BODY.replace(",", "  "),
        "|1x3 Cross validator\n" + BODY,
    ],
)
def test_a_file_without_a_header(saved, content):
    with pytest.raises(ArgumentError, match="--no-header"):
        rows_of(saved(content))
    rows, notes = read_noting(saved(content), "4", 3, no_header=True)
    assert rows == ROWS
    assert ("start on line 2" in notes) == ("Cross" in content)


def test_a_row_that_is_taken_for_the_header_is_pointed_out(saved):
    assert "--no-header" in read_noting(saved(BODY), "0", None, ignore="a")[1]
    assert "--no-header" in read_noting(saved(BODY), "a", None)[1]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (SPACED.replace("31 2", "31"), "line 3: the row does not have the table's 4 cells"),
        (SPACED.replace("b 1", "New York 1"), "line 3: .* must be quoted"),
        (SPACED.replace("25", "25 1 2 3"), "more cells"),
        (SPACED.replace("47", "47 1 2 3"), "line 4"),
        (SPACED.replace("group", "team"), "no column 'group'; known: age"),
        (BASE.replace("age", "debt"), "2 columns named 'debt', which differ"),
        (zipped("a.csv", "b.csv"), "archive of 2 files"),
        (lzma.compress(BASE.encode())[:40], "cannot read"),
        (gzip.compress(BASE.encode())[:40], "cannot read"),
        (BASE.replace("47", "old"), "'old' is not a number(?s:.*)--categorical"),
        (BASE.replace("47", "?"), "missing(?s:.*)--drop-missing"),
    ],
)
def test_a_bad_file_is_named_by_its_cause(saved, content, message):
    with pytest.raises(ArgumentError, match=message):
        rows_of(saved(content))


@pytest.mark.parametrize(("encoding", "name"), [("cp1250", "Łódź"), ("shift_jis", "女性")])
@pytest.mark.parametrize("table", [BASE, SPACED])
def test_another_encoding_is_named_and_can_be_chosen(saved, encoding, name, table):
    path = saved(table.replace("b,", f"{name},").replace(" b ", f" {name} ").encode(encoding))
    try:
        message = read_noting(path)[1]
    except ArgumentError as error:
        message = str(error)
    assert "Windows-1252" in message and "--encoding" in message
    assert read_noting(path, encoding=encoding) == ((*ROWS[:2], ["a", name] * 2), "")
    for wrong in ("utf-8", "klingon", "hex"):
        with pytest.raises(ArgumentError, match="encoding"):
            rows_of(path, encoding=wrong)


def make_people(count=300, seed=0):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {
            "job": rng.choice(["cook", "None", "clerk", "40-49"], count, p=[0.5, 0.3, 0.19, 0.01]),
            "age": rng.normal(40, 10, count),
            "owner": rng.choice(["Yes", "No"], count),
            "sex": rng.choice(["f", "m"], count),
            "y": rng.choice(["bad", "good"], count),
        }
    )


def test_categories_become_columns_of_0_and_1_that_are_not_standardised(saved, monkeypatch):
    people, other = make_people().sort_values("job"), make_people(seed=1).query("job != 'clerk'")

    def by_hand(frame):
        jobs = [frame.job == job for job in ("40-49", "None", "clerk", "cook")]
        age = (frame.age - people.age.mean()) / people.age.std(ddof=0)
        return np.column_stack([*jobs, age, frame.owner == "Yes"]), frame.y, frame.sex

    options = {"lr": 0.05, "steps": [10, 1000], "intercept": True}
    expected = quiet(*by_hand(people), held_out=by_hand(other), **options)
    monkeypatch.setattr(source, "BATCH_CELLS", 200)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 1024)
    for data in (people, people.astype({"job": "category"}), saved(people.to_csv(index=False))):
        result = quiet(data, "y", "sex", held_out=other.iloc[:, ::-1], standardize=True, **options)
        for name in ("loss_f", "train_loss_m"):
            np.testing.assert_allclose(result[name], expected[name], rtol=1e-8)
    assert result.encoded == {"job": ["40-49", "None", "clerk", "cook"], "owner": ["No", "Yes"]}
    assert "encoded 'owner': 0 for 'No' and 1 for 'Yes'" in result.summary()


def test_a_held_out_value_that_training_never_saw():
    people = make_people()
    with collect_caveats() as caveats:
        quiet(people, "y", "sex", held_out=people.replace("40-49", "pilot"), steps=[1])
    assert any("get 0 in all its columns: 'pilot' in" in caveat for caveat in caveats)
    with pytest.raises(ArgumentError, match="'yes' is neither of"):
        quiet(people, "y", "sex", held_out=people.replace("Yes", "yes"), steps=[1])


def test_held_out_codes_may_be_written_as_decimals_and_new_groups_are_named():
    people = make_people().assign(size=[1, 2, 3] * 100)
    other = people.astype({"size": float}).replace("f", "x")
    with collect_caveats() as caveats:
        result = quiet(people, "y", "sex", held_out=other, categorical="size", steps=[99])
    assert result["loss"].item() == pytest.approx(result["train_loss"].item())
    assert "no training row is in the held-out groups 'x'" in caveats


def test_held_out_labels_may_end_in_a_full_stop():
    people = make_people()
    with collect_caveats() as caveats:
        result = quiet(people, "y", "sex", held_out=people.assign(y=people.y + "."), steps=[99])
    assert result["loss"].item() == pytest.approx(result["train_loss"].item())
    assert "the label 'bad.' is read as 'bad'" in caveats


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["True", *(f"name {k}" for k in range(299))], "'extra': the column holds names"),
        ([f"city {k % 101}" for k in range(300)], "101 values in 300 rows"),
        (["2020-01-01", "2020-01-02"] * 150, "'extra': the column holds dates"),
        (["$5", "$7.50"] * 150, "'extra': '\\$5' is not a number"),
        (["1", "2", "3+"] * 100, "'3\\+' is not a number"),
    ],
)
def test_other_text_is_refused_unless_it_is_declared(values, message):
    people = make_people().assign(extra=values)
    with pytest.raises(ArgumentError, match=message):
        rows_of(people, "y", "sex")
    declared = quiet(people, "y", "sex", categorical="extra", steps=[0], best_shares=False)
    assert declared.encoded["extra"] == sorted(set(values))


def test_doubtful_columns_are_pointed_out():
    people = make_people()
    for frame, note in [
        (people.replace("clerk", "Cook"), "'Cook' and 'cook' count as two values of 'job'"),
        (people.assign(PassengerId=np.arange(300)[::-1]), "looks like an identifier"),
        (people.assign(y=[-1, 0, 1] * 100), "the labels are -1 (×100), 0 (×100), 1 (×100)"),
    ]:
        assert note in read_noting(frame, "y", "sex")[1]
    assert read_noting(frame, "y", "sex", numeric_labels=True)[1] == ""


def test_rows_that_lack_a_value_are_dropped_and_counted(saved, tmp_path, monkeypatch):
    people = make_people().assign(unused=np.nan)
    people.loc[[3, 200], "age"] = people.loc[200, "y"] = people.loc[7, "sex"] = None
    people.loc[[3, 9], "job"] = ["pilot", "?"]
    expected = rows_of(people.drop([3, 7, 9, 200]), "y", "sex", ignore="unused")
    people.to_parquet(tmp_path / "a.parquet")
    monkeypatch.setattr(source, "BATCH_CELLS", 200)
    for data in (people, saved(people.to_csv(index=False)), tmp_path / "a.parquet"):
        rows, notes = read_noting(data, "y", "sex", ignore="unused", drop_missing=True)
        assert rows == expected
        assert "dropped 4 rows with missing values: 'age' in 2 rows" in notes
    assert quiet(people, "y", "sex", ignore="unused", drop_missing=True).dropped_rows == [4]
    with pytest.raises(ArgumentError, match=r"every row lacks a value \('unused' in 300 rows"):
        rows_of(people, "y", "sex", drop_missing=True)


def test_rows_are_dropped_from_matrices_and_lists_and_keep_their_numbers(saved):
    x = np.array([[1, 2], [3, np.nan], [5, 6]])
    for data in (x, {"x": pd.Series(list(x))}):
        with pytest.warns(SymdynWarning, match="dropped 1 row"):
            assert rows_of(data, [0, 0, 1], None, drop_missing=True)[0] == [[1, 2], [5, 6]]
    with pytest.raises(ArgumentError, match=r"row 3 \(line 4\)"):
        rows_of(saved(BASE.replace("25", "").replace("47", "old")), drop_missing=True)


def test_several_columns_make_the_groups(saved):
    people = make_people()
    expected = list(people.sex + " & " + people.owner)
    for data in (people, saved(people.to_csv(index=False))):
        for group in ("sex,owner", ["sex", "owner"]):
            x, _, groups = rows_of(data, "y", group)
            assert (groups, len(x[0])) == (expected, 5)
    assert rows_of(people.rename(columns={"sex": "sex,owner"}), "y", "sex,owner")[2] == list(
        people.sex
    )
    with pytest.raises(ArgumentError, match="no column 'race'"):
        rows_of(saved(people.to_csv(index=False)), "y", "sex,race")
