"""The small mechanisms of which there is one each."""

import threading

import numpy as np
import pytest

from symdyn import ArgumentError
from symdyn.core import arguments, roots
from symdyn.core.files import decode_text, replace_atomically
from symdyn.core.names import choose_name, choose_numbered_name
from symdyn.core.workers import WorkerPool


@pytest.mark.parametrize("text", ["η = 0.1", 'name = "café"\r\n', "a,b\n1,2\n", "σ", "€ 5;£ 3"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-32"])
def test_unicode_is_decoded(text, encoding):
    assert decode_text(text.encode(encoding), "file").content == text


@pytest.mark.parametrize("text", ["région;prix\nSüd;5 €\n", "# naïve “quotes”", "é"])
def test_windows_text_is_decoded(text):
    assert decode_text(text.encode("cp1252"), "file").content == text


def test_bytes_that_are_no_text_are_refused():
    with pytest.raises(ArgumentError, match="save it as UTF-8"):
        decode_text(b"\x81\x8d\x90\xff\x9d", "file")


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (path := tmp_path / "kept.txt").write_text("old")
    with pytest.raises(KeyboardInterrupt), replace_atomically(path) as temporary:
        temporary.write_text("new")
        raise KeyboardInterrupt
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]


def test_a_close_pair_of_zeros_between_samples_is_found():
    def dip(t):
        return (t - 1.24) * (t - 1.26)

    times = np.linspace(0, 3, 7)
    assert roots.find_sign_changes(dip, times, dip(times)) == []
    found = roots.find_all_sign_changes(dip, times, dip(times), np.zeros(7))
    assert found == pytest.approx([1.24, 1.26])


def test_jumps_are_bracketed_to_rounding():
    before, after = roots.bracket_switches(lambda x: np.floor(x) % 2, np.array([0.5, 1.7, 2.2]))
    np.testing.assert_array_equal(after, [1, 2])
    np.testing.assert_array_equal(np.nextafter(before, 3), after)


def test_the_pool_does_every_task_and_reports_progress():
    told, done = [], []
    pool = WorkerPool(2, whole=5, progress=told.append)
    pool.run(lambda k=k: (done.append(k), pool.record_work(1)) for k in range(5))
    assert sorted(done) == list(range(5)) and told[-1] == 1


def test_a_failing_task_stops_the_others():
    pool, begun = WorkerPool(2), threading.Event()

    def wait_for_stop():
        begun.set()
        while not pool.stopped:
            threading.Event().wait(0.01)

    with pytest.raises(ZeroDivisionError):
        pool.run([wait_for_stop, lambda: begun.wait() / 0])


@pytest.mark.parametrize("value", [0, 2.5, "3", None, float("nan"), 11])
def test_a_wrong_whole_number_is_named(value):
    with pytest.raises(ArgumentError, match="runs must be a whole number from 1 to 10"):
        arguments.check_whole_number(value, "runs", 1, 10)


def test_new_names_avoid_those_that_are_taken():
    assert choose_name("x", {"x", "x_"}) == "x__"
    assert choose_numbered_name("I_", {"I_1", "I_3"}) == "I_2"
