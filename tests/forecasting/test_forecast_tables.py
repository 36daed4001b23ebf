"""Tables as people save them give the rows of the clean table, or a message with the cause."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from forecast_cases import anisotropic, frame_of, group_losses, quiet, rows_of

from symdyn.core.errors import ArgumentError, SymdynWarning, UnsupportedError
from symdyn.forecasting.tables import delimited, parquet, source

CLEAN = "size,pay,class label,group\n0.5,1234.5,yes,Zürich\n-1.25,20,no,NA\n3,7.125,yes,NA\n"
ROWS = ([[0.5, 1234.5], [-1.25, 20], [3, 7.125]], [1, -1, 1], ["Zürich", "NA", "NA"])
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


SAME = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": EUROPEAN,
    "thousands points": EUROPEAN.replace("1234", "1.234"),
    "thousands spaces": EUROPEAN.replace("1234", "1\u202f234"),
    "thousands commas": CLEAN.replace("1234.5", '"1,234.5"'),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "utf-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "windows": EUROPEAN.encode("cp1252"),
    "title": 'Loans, by "group\n\nsep=;\n' + EUROPEAN,
    "title with the names": "Features, class label, group\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n\n  \n,,,\n,\n"),
    "header spelling": CLEAN.replace("class label,group", " Class_Label , GROUP"),
    "padding": CLEAN.replace(",", " , ").replace("NA", '"NA"'),
    "delimiter ends lines": CLEAN.replace("\n", ",\n"),
    "delimiter ends rows": CLEAN.replace("\n", ",\n").replace("group,", "group"),
    "delimiter ends header": CLEAN.replace("group", "group,"),
    "minus sign": CLEAN.replace("-", "−"),
    "label case": CLEAN.replace("yes", "YES ", 1),
    "decomposed accent": CLEAN.replace("ü", "u\u0308"),
}


@pytest.mark.parametrize("variant", SAME)
def test_a_file_as_people_save_it(saved, variant):
    assert rows_of(saved(SAME[variant])) == ROWS


def test_a_compressed_file(saved):
    assert rows_of(saved(gzip.compress(CLEAN.encode()), "data.csv.gz")) == ROWS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("20", ""), r"row 2 \(line 3\), column 'pay': no value"),
        (CLEAN.replace("20", "NaN"), r"row 2 .*'pay': the value is missing"),
        (CLEAN.replace("20", "1e99"), r"row 2 .*'pay': '1e99' is beyond"),
        ("Title\n" + CLEAN.replace("\n3", "\n \n\nabc"), r"row 3 \(line 7\), column 'size': 'abc'"),
        (CLEAN.replace("no", "n/a"), r"row 2 .*'class label': the value is missing"),
        (CLEAN + "1,2,maybe,NA\n", r"row 4 .*'maybe' is a third label"),
        (CLEAN.replace("no", "yes"), "every label is 'yes'"),
        (CLEAN.replace("no,NA", "no,"), r"row 2 .*'group': no value"),
        (CLEAN.replace("no,NA", "no"), r"line 3: 3 cells .* no value in column 'group'"),
        (CLEAN.replace("7.125", "7,125"), "line 4: 5 cells .* must be quoted"),
        (CLEAN.replace("no,NA", 'no,"NA'), "line 3: a quote is not closed"),
        (CLEAN.replace("\n", ",\n").replace("no,NA,", "no,NA,4"), "column 5 has a value but no"),
        (EUROPEAN.replace("20", "20.5"), "'20.5' is not a number .*decimal commas"),
        (CLEAN.replace("size,", ""), "line 2: 4 cells .* every column needs a name"),
        (CLEAN.replace("size", "pay"), "2 columns named 'pay'"),
        (CLEAN.replace("size,pay", "Group,GROUP").replace(",group", ",x"), "columns 1 and 2"),
        (CLEAN.replace("group", "groups"), "no column 'group'; did you mean 'groups'"),
        (CLEAN.splitlines()[0], "has no rows"),
        ("", "is empty"),
        (b"\x89PNG\0\0", "not text"),
        (b"PAR1 cut short", "cannot read"),
        (b"PK\x03\x04 cut short", "cannot read"),
    ],
)
def test_a_bad_file_is_named_by_its_cause(saved, content, message):
    with pytest.raises(ArgumentError, match=message):
        rows_of(saved(content))


@pytest.mark.parametrize(("mark", "other"), [",.", ".,"])
def test_an_ambiguous_number_needs_the_decimal_mark(saved, mark, other):
    path = saved(f"x;class label;group\n1{mark}234;0;a\n5;1;a\n")
    with pytest.raises(ArgumentError, match=r"row 1 .*--decimal"):
        rows_of(path)
    assert rows_of(path, decimal=mark)[0] == [[1.234], [5]]
    assert rows_of(path, decimal=other)[0] == [[1234], [5]]


def test_a_very_wide_file_is_refused_by_its_header(saved):
    for width in (5000, 300_000):
        header = ",".join(f"feature {i}" for i in range(width))
        with pytest.raises(UnsupportedError, match="features"):
            rows_of(saved(f"{header},class label,group\n"))


def test_columns_can_be_chosen_or_left_out(saved):
    path = saved(",name,x,class label,group\n0,Ann,2,1,a\n1,Bo,3,0,a\n")
    assert rows_of(path, ignore=["", "Name"])[0] == rows_of(path, features="x")[0] == [[2], [3]]


def test_a_saved_index_is_left_out_with_a_warning(saved, tmp_path):
    frame = pd.read_csv(saved(CLEAN), keep_default_na=False).set_axis([7, 2, 4])
    frame.rename_axis("id").to_parquet(tmp_path / "named.parquet")
    indexed = saved(frame.to_csv())
    for data in (indexed, pd.read_csv(indexed, keep_default_na=False), tmp_path / "named.parquet"):
        with pytest.warns(SymdynWarning, match="saved row index"):
            assert rows_of(data) == ROWS
    assert rows_of(indexed, features=["", "size"])[0][0] == [7, 0.5]


def test_a_feature_that_counts_the_rows_is_pointed_out():
    with pytest.warns(SymdynWarning, match="'id' counts the rows"):
        rows_of({"id": range(1, 31), "class label": [0, 1] * 15}, group=None)


def test_every_column_of_text_is_named_at_once():
    table = {f"c{k}": ["red", "blue"] for k in range(7)} | {"class label": [0, 1]}
    with pytest.raises(ArgumentError, match=r"(?s)'c4'.*likewise 'c5', 'c6'.*--ignore"):
        rows_of(table, group=None)


def test_labels_in_another_order_than_the_frame_are_pointed_out():
    frame = pd.DataFrame({"pay": [1, 2, 4]})
    with pytest.warns(SymdynWarning, match="pair by position"):
        rows_of(frame, pd.Series([0, 1, 1])[::-1], group=None)


def test_a_group_made_from_a_feature_does_not_remove_it():
    frame = pd.DataFrame({"age": [30, 50], "pay": [1, 2], "y": [0, 1]})
    with pytest.warns(SymdynWarning, match="stays a feature"):
        assert rows_of(frame, frame["y"], frame["age"] > 40)[0] == [[30, 1], [50, 2]]


def test_a_row_is_not_taken_for_the_header(saved):
    with pytest.raises(ArgumentError, match="no column 'y'"):
        rows_of(saved("a,b,approved\n1,2,y\n3,4,n\n5,6,y\n"), "y", None)
    assert rows_of(saved("Loans\n0,1,y\n3,4,n\n5,6,y\n"), "y", None)[0] == [[3, 4], [5, 6]]
    assert rows_of(saved("# y,x\n0,4\n1,6\n"), "y", None)[0] == [[4], [6]]


def test_single_precision_groups_are_spelled_as_in_a_text_file():
    assert rows_of([[1], [2]], [0, 1], np.float32([0.1, 2]))[2] == ["0.1", "2.0"]


def test_group_names_stay_text(saved):
    names = ["NA", "None", "1.0", "1", "01", "=cmd", "$x_1$", "nan", "a, b", "two\nlines"]
    frame = pd.DataFrame({"x": range(10), "class label": [0, 1] * 5, "group": names})
    assert rows_of(saved(frame.to_csv(index=False)))[2] == rows_of(frame)[2] == names


DATA = X, Y, GROUPS = anisotropic(12, rows=300)
SHORT = {"lr": 0.02, "steps": [0, 10, 1000]}


@pytest.mark.parametrize(
    "classes",
    [(0, 1), (1, 0), (1.0, 2.0), (False, True), ("no", "yes"), ("spam", "ham"), ("-1", "+1")],
)
def test_any_two_labels_give_the_same_losses(classes, saved):
    frame = frame_of(X, np.where(Y < 0, *classes), GROUPS)
    expected = group_losses(quiet(*DATA, **SHORT))
    for data in (frame, saved(frame.to_csv(index=False))):
        result = quiet(data, "label", "group", **SHORT)
        np.testing.assert_allclose(group_losses(result), expected, rtol=1e-9)
    assert result.classes == [str(c) for c in sorted(classes, key=lambda c: (c == "+1", c))]


def test_two_values_can_stay_numbers():
    result = quiet(X, 5.0 * (Y > 0), GROUPS, numeric_labels=True, **SHORT)
    assert result["loss"][0] == pytest.approx(25 * np.mean(Y > 0))


def test_every_format_gives_the_same_forecast_in_small_batches(tmp_path, monkeypatch):
    expected = group_losses(quiet(*DATA, standardize=True, **SHORT))
    monkeypatch.setattr(source, "BATCH_CELLS", 500)
    monkeypatch.setattr(delimited, "BLOCK_BYTES", 4096)
    monkeypatch.setattr(parquet, "STRIP_COLUMNS", 5)
    monkeypatch.setattr(parquet, "LARGE_ROW_GROUP", 0)
    frame = frame_of(*DATA).sort_values("group", ascending=False)
    lists = pd.DataFrame({"x": list(X), "label": Y, "group": pd.Categorical(GROUPS)})
    frame.to_csv(tmp_path / "a.tsv", sep="\t", index=False, decimal=",")
    frame.astype({"group": "category"}).to_parquet(tmp_path / "b.parquet", row_group_size=70)
    lists.to_parquet(tmp_path / "c.parquet")
    np.savez_compressed(tmp_path / "d.npz", X=X.reshape(-1, 3, 4), label=Y, group=GROUPS)
    np.savez(tmp_path / "e.npz", X=np.asfortranarray(X), label=Y[:, None], group=GROUPS.astype("S"))
    named = [*tmp_path.iterdir(), frame, lists, pa.table(frame.to_dict("list")), dict(frame)]
    cases = [(data, "label", "group") for data in named]
    cases += [(X.tolist(), list(Y), list(GROUPS)), (frame, frame["label"], frame["group"])]
    for case in cases:
        result = quiet(*case, standardize=True, **SHORT)
        np.testing.assert_allclose(group_losses(result), expected, rtol=1e-9)


def test_bad_arrays_are_named_by_row_and_column(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BATCH_CELLS", 500)
    holed, frame = X.copy(), frame_of(*DATA)
    holed[200, 3] = np.nan
    np.savez(tmp_path / "pickled.npz", X=X, label=Y, group=GROUPS.astype(object))
    named = ("label", "group")
    for case, message in [
        ((holed, Y, GROUPS), r"row 201, column 'features\[3\]'"),
        ((np.ma.masked_equal(X, X[9, 1]), Y, GROUPS), r"row 10, column 'features\[1\]'"),
        ((X, Y[1:], GROUPS), "has 300 rows, but 'label' has 299"),
        ((X, Y, [*GROUPS[1:], np.nan]), "row 300, column 'group': no value"),
        ((X, X, GROUPS), "one value a row"),
        ((frame.assign(when=pd.Timestamp("2020-01-01")), *named), "row 1, column 'when'"),
        ((frame.assign(n=pd.array([1, None] * 150)), *named), "row 2, column 'n': no value"),
        ((tmp_path / "pickled.npz", *named), "pickled objects"),
        ((tmp_path / "absent.csv", *named), "does not exist"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            quiet(*case, **SHORT)


def test_only_a_batch_of_a_file_is_held_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(source, "BATCH_CELLS", 20_000)
    x, y, groups = anisotropic(20, rows=60_000)
    np.savez(tmp_path / "long.npz", x=x, label=y, group=groups)
    quiet(*DATA, **SHORT)
    tracemalloc.start()
    quiet(tmp_path / "long.npz", "label", "group", **SHORT)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 4
