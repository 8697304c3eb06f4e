import pytest

from autotune.loading import find_kernel
from autotune.log.rows import WorkloadKey
from autotune.log.writer import Writer
from autotune.runtime.kernel_file import read_kernel_file, row_major_workload
from autotune.runtime.settings import log_path, thread_limit
from space.errors import InputError

CLEAN = '''compute = "Y[i] = 2 * X[i]"
[inputs]
X = "float32[N]"
[outputs]
Y = "float32[N]"
[[sizes]]
N = 8
[[sizes]]
N = 9
[tune]
trials = 5
[schedules]
mine = """
vectorize(i)
"""
'''


@pytest.fixture
def path(tmp_path):
    return tmp_path / "double.toml"


def test_every_shipped_file_reads(configs):
    files = [read_kernel_file(path) for path in configs.glob("*.toml")]
    assert files and all(file.sizes for file in files)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_file_means_the_same_however_it_was_saved(path, encoding, newline):
    path.write_text(CLEAN, encoding, newline=newline)
    file = read_kernel_file(path)
    assert (file.name, file.sizes, file.tune.trials) == ("double", [{"N": 8}, {"N": 9}], 5)
    assert file.schedules == {"mine": "vectorize(i)\n"}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"Y[i] = 2 * X[i]"', '"""\n\t  Y[ i ] =  # twice\n\t\t2 *\n X[i]\n"""'),
        ('"Y[i] = 2 * X[i]"', "'Y[i]\xa0= (2 * X[i]);'"),
        ('"float32[N]"', '" Float32 [ N, ] "'),
        ('"float32[N]"', '"np.float32[N]"'),
        ("\n", "  \n\n    "),
    ],
)
def test_a_kernel_keeps_its_identity_however_it_was_typed(path, old, new):
    identities = set()
    for text in (CLEAN, CLEAN.replace(old, new)):
        path.write_text(text, "utf-8")
        identities.add(read_kernel_file(path).definition.identity)
    assert len(identities) == 1


def test_an_override_holds_for_each_workload_and_equal_ones_merge(path):
    path.write_text(CLEAN)
    file = read_kernel_file(path)
    assert file.sizes_with({"N": 3}) == [{"N": 3}]
    with pytest.raises(InputError, match="no size Q"):
        file.sizes_with({"Q": 3})


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("[inputs]", "[input]", r"line 2: \[input\]\n.*Did you mean inputs"),
        ("trials = 5", "trails = 5", r"line 11: trails = 5\n.*Did you mean trials"),
        ("trials = 5", "trials = 0", r"line 11.*\ntrials must be a whole number of 1 or more"),
        ("trials = 5", "seconds = nan", r"line 11.*\nseconds must be a number above 0"),
        ("trials = 5", 'strategy = "best"', r'line 11.*\n.*"bayes" or "random"'),
        ("N = 9", "N = 9.5", r"line 9: N = 9.5\nN must be a whole number"),
        ("N = 9", 'N = "9"', r"line 9.*\nN must be a whole number of 0 or more, with no quotes"),
        ("N = 9", "N =\xa09", r"line 9.*\n.*Type the no-break space again"),
        ('"float32[N]"', "\u201cfloat32[N]\u201d", r"line 3.*\n.*left double quotation mark"),
        ("[inputs]", "[INPUTS]", r"line 2.*\n.*Did you mean inputs"),
        ("N = 9", "n = 9", r"line 9.*\n.*Did you mean N"),
        ("N = 9", "N = true", r"line 9.*\nN must be a whole number"),
        ("N = 9", "Q = 9", r"line 9.*\n.*Choose from N"),
        ("[[sizes]]", "[sizes]", r"line 8.*\n.*write \[\[sizes\]\]"),
        ('X = "float32[N]"', "X = float32[N]", r"line 3.*\n.*in quotes"),
        ('X = "float32[N]"', "X = 3", r"line 3.*\nX must be a type and shape"),
        ("compute =", "trials = 3\ncompute =", r"line 1.*\n.*under \[tune\]"),
        ("compute =", "#", "compute is missing"),
        (
            'compute = "Y[i] = 2 * X[i]"\n[inputs]',
            '[inputs]\ncompute = ""',
            "above the first table",
        ),
        ("2 * X[i]", "2 * Z[i]", r"formula line 1.*\n.*Z"),
    ],
)
def test_a_bad_file_gets_the_place_and_the_fix(path, old, new, message):
    path.write_text(CLEAN.replace(old, new), "utf-8")
    with pytest.raises(InputError, match=rf"double\.toml(?s:.*){message}"):
        read_kernel_file(path)


def test_a_file_that_cannot_be_read_says_why(path):
    path.write_bytes(b"# caf\xe9\n" + CLEAN.encode())
    with pytest.raises(InputError, match="line 1: this is not UTF-8"):
        read_kernel_file(path)
    with pytest.raises(InputError, match=r"no such file.*double\.toml"):
        find_kernel(path.with_name("duble.toml"))
    with pytest.raises(InputError, match=r"cannot be read: (Is a directory|Permission denied)"):
        read_kernel_file(path.parent)


def test_a_name_finds_the_logged_kernel_and_its_sizes(path):
    path.write_text(CLEAN)
    definition = read_kernel_file(path).definition
    key = WorkloadKey.of(definition.identity, row_major_workload(definition, {"N": 4}, 1), "cpu")
    with Writer(log_path(), 1) as log:
        log.add_workload("twice", definition.to_json(), key, 4)
    found = find_kernel("twice")
    assert (found.definition, found.sizes) == (definition, [{"N": 4}])
    with pytest.raises(InputError, match="Did you mean twice"):
        find_kernel("twise")


def test_threads_come_from_the_argument_and_then_the_environment(monkeypatch):
    monkeypatch.setenv("AUTOTUNE_THREADS", "3")
    assert (thread_limit(), thread_limit(5)) == (3, 5)
    monkeypatch.setenv("AUTOTUNE_THREADS", "many")
    with pytest.raises(InputError, match="AUTOTUNE_THREADS"):
        thread_limit()
    with pytest.raises(InputError, match="threads"):
        thread_limit(0)
