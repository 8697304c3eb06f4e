import shutil

import pytest

from autotune.runtime import code_cache
from autotune.runtime.settings import cache_folder


def stored():
    return sorted(cache_folder().rglob("*.code"))


def test_code_comes_back_until_the_folder_is_deleted():
    code_cache.write("key", b"code")
    assert (code_cache.read("key"), code_cache.read("other")) == (b"code", None)
    shutil.rmtree(cache_folder())
    assert code_cache.read("key") is None


@pytest.mark.parametrize("damage", [lambda b: b[:-1], lambda b: b"", lambda b: b[:-1] + b"!"])
def test_damaged_code_is_never_returned(damage):
    code_cache.write("key", b"code")
    (path,) = stored()
    path.write_bytes(damage(path.read_bytes()))
    with pytest.warns(RuntimeWarning, match="damaged"):
        assert code_cache.read("key") is None


def test_whole_code_under_the_wrong_name_is_never_returned():
    code_cache.write("one", b"1")
    code_cache.write("two", b"2")
    first, second = stored()
    shutil.copy(first, second)
    with pytest.warns(RuntimeWarning, match="damaged"):
        assert [code_cache.read("one"), code_cache.read("two")] in ([b"1", None], [None, b"2"])


@pytest.mark.parametrize(("limit", "value"), [("FOLDER_FILES", 2), ("FOLDER_BYTES", 300)])
def test_the_cache_is_bounded(monkeypatch, limit, value):
    monkeypatch.setattr(code_cache, limit, value)
    for key in range(200):
        code_cache.write(str(key), bytes(100))
    assert 16 <= len(stored()) <= 32


def test_a_cache_that_cannot_be_written_warns_once():
    cache_folder().write_text("a file in the way")
    with pytest.warns(RuntimeWarning, match="AUTOTUNE_CACHE") as given:
        code_cache.write("one", b"1")
        code_cache.write("two", b"2")
    assert len(given) == 1
    assert code_cache.read("one") is None


@pytest.mark.filterwarnings("error")
def test_an_entry_may_be_written_or_evicted_while_another_process_reads_it(monkeypatch):
    code_cache.write("key", b"code")
    with stored()[0].open("rb"):
        code_cache.write("key", b"code")
        assert code_cache.read("key") == b"code"
        monkeypatch.setattr(code_cache, "FOLDER_FILES", 1)
        for key in range(100):
            code_cache.write(str(key), b"")
        assert len(stored()) <= 17
