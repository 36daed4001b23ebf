import sys

import pytest

from symdyn.codegen import cache


@pytest.fixture
def fetch(tmp_path, monkeypatch):
    """Ask for a module as a new process would. Returns its value and whether it was generated."""
    monkeypatch.setenv("SYMDYN_CACHE", str(tmp_path / "cache"))

    def call(key):
        generated = []
        monkeypatch.setattr(cache, "_by_key", {})
        text = f"VALUE = {key!r}  # {tmp_path}\n"
        return cache.load_cached_module((key,), lambda: generated.append(1) or text).VALUE, bool(
            generated
        )

    return call


def test_each_key_is_generated_once(fetch):
    assert [fetch(key) for key in "aab"] == [("a", True), ("a", False), ("b", True)]


def test_a_damaged_file_is_not_trusted(fetch, tmp_path):
    fetch("a")
    (module,) = (tmp_path / "cache" / "modules").glob("*.py")
    module.write_text("VALUE = 'wrong'")
    assert fetch("a") == ("a", True)


def test_a_new_generator_does_not_reuse_old_modules(fetch, monkeypatch):
    fetch("a")
    monkeypatch.setattr(cache, "_hash_generator", lambda: "another version")
    assert fetch("a") == ("a", True)


def test_a_cache_that_cannot_be_written_is_no_obstacle(fetch, tmp_path):
    (tmp_path / "cache").write_text("a file is in the way")
    assert fetch("a") == ("a", True)


def test_machine_code_survives_damage_a_rival_and_a_full_disk(tmp_path, monkeypatch):
    monkeypatch.setenv("SYMDYN_CACHE", str(tmp_path))
    text = f"from numba import njit  # {tmp_path}\n@njit\ndef half(x):\n    return x / 2\n"

    def loaded(argument):
        """Call the function as a new process would. Returns whether it came from the cache."""
        module = cache.import_text(text)
        del sys.modules[module.__name__]
        assert module.half(argument) == argument / 2
        return bool(module.half.stats.cache_hits)

    def stored():
        return sorted(tmp_path.glob("modules/__pycache__/*"))

    assert [loaded(x) for x in (3, 3.0, 3, 3.0)] == [False, False, True, True]
    first, second = stored()
    content = first.read_bytes()
    second.write_bytes(content)  # as if another process had taken the name for its signature
    first.write_bytes(content[:999] + bytes(64) + content[1063:])
    assert [loaded(x) for x in (3, 3.0, 3, 3.0)] == [False, False, True, True]

    def full(path, content):
        raise OSError("No space left on device")

    first.write_bytes(content[:999])
    second.unlink()
    monkeypatch.setattr(type(tmp_path), "write_bytes", full)
    assert [loaded(x) for x in (3, 3.0)] == [False, False]
    assert stored() == [first]
