"""Programs in C and C++ that are built against exports, and run."""

import json
import os
import shutil
import subprocess

import pytest

from autotune.compiler.target import host_cpu, target_cpu

STRICT = ["-Wall", "-Wextra", "-pedantic", "-Werror"]
QEMU = shutil.which("qemu-x86_64") or shutil.which("qemu-x86_64-static")
EMULATOR = os.environ.get("EMULATOR", "").split()  # where this Python is itself emulated
X86 = host_cpu().x86

PRODUCT = """
compute = "C[m, n] = sum(A[m, k] * B[k, n] for k in range(K))"
inputs = { A = "float32[M, K]", B = "float32[K, N]" }
outputs = { C = "float32[M, N]" }
sizes = [{ M = 13, N = 37, K = 43 }, { M = 64, N = 37, K = 43 }]
schedules.threaded = '''
no, ni = split(n, 8)
reorder(m, no, k, ni)
cache_read(B, at=m)
parallel(m)
vectorize(ni)
'''
"""
DOUBLING = """
compute = "Y[i] = 2 * X[i]"
inputs = { X = "float32[40]" }
outputs = { Y = "float32[40]" }
schedules.threaded = "o, v = split(i, 8)\\nparallel(o)\\nvectorize(v)"
"""
SMOOTHING = """
import numpy as np
from autotune import kernel

@kernel(example=(np.zeros(5), np.zeros(5), 0.5))
def smooth(u, v, weight):
    for t in range(2):
        for i in range(1, len(u) - 1):
            v[i] = weight * (u[i - 1] + u[i + 1])
        for i in range(1, len(u) - 1):
            u[i] = v[i]
    return u[2]
"""


@pytest.fixture
def export(tmp_path, autotune):
    def command(text, *options):
        (path := tmp_path / "kernel.toml").write_text(text, encoding="utf-8")
        ran = autotune("export", path, "--out", tmp_path / "out", "--json", *options)
        return ran.err if ran.status else [row["function"] for row in json.loads(ran.out)]

    return command


@pytest.fixture
def build(tmp_path):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")

    def program(source, compiler=("gcc", "-std=c99")):
        out = tmp_path / "out"
        (tmp_path / "main.c").write_text(source)
        files = [tmp_path / "main.c", *out.glob("*.o"), f"-I{out}", "-o", tmp_path / "main"]
        subprocess.run([*compiler, *STRICT, *files, "-lm", "-pthread"], check=True)
        return tmp_path / "main"

    return program


def printed(*command):
    command = [*EMULATOR, *command]
    return subprocess.run(command, check=True, capture_output=True, text=True, timeout=30).stdout


@pytest.mark.linux
def test_two_threaded_exports_share_one_pool_and_work_after_a_fork(export, build):
    names = export(PRODUCT, "--name", "gemm", "--schedule", "threaded", "--threads", 3)
    assert names == ["gemm_M13", "gemm_M64"]
    program = build(r"""
        #include <dirent.h>
        #include <stdio.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "gemm_M13.h"
        #include "gemm_M64.h"
        enum { N = gemm_M64_N, K = gemm_M64_K };
        static float A[64 * K], B[K * N], C[64 * N];

        static int faults(int (*gemm)(const float *, const float *, float *), int rows) {
            for (int i = 0; i < 64 * N; i++) C[i] = 0.5f;
            int count = gemm(A, B, C);
            for (int m = 0; m < 64; m++) for (int n = 0; n < N; n++) {
                float sum = 0;
                for (int k = 0; k < K; k++) sum += A[m * K + k] * B[k * N + n];
                count += C[m * N + n] != (m < rows ? sum : 0.5f);
            }
            return count;
        }
        static void check(void) {
            int count = faults(gemm_M13, gemm_M13_M) + faults(gemm_M64, gemm_M64_M), threads = 0;
            DIR *tasks = opendir("/proc/self/task");
            for (struct dirent *task; (task = readdir(tasks));) threads += task->d_name[0] != '.';
            printf("%d faults, %d threads\n", count, threads);
            fflush(stdout);
        }
        int main(void) {
            for (int i = 0; i < 64 * K; i++) A[i] = i % 7 - 3;
            for (int i = 0; i < K * N; i++) B[i] = i % 5 - 2;
            check();
            if (fork()) wait(NULL); else check();
        }
    """)
    threads = 4 if EMULATOR else 3  # qemu has one of its own
    assert printed(program).splitlines() == [f"0 faults, {threads} threads"] * 2


@pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")
def test_cpp_passes_scalars_by_value_and_updates_in_place_whatever_their_names(export, build):
    [name] = export('''
        name = "exp"
        compute = """
        double[i] = double[i] + (µ * int[i] + I if this else 0)
        errno = errno + sum(int[i] for i in range(N))
        NULL = sin(angle)
        """
        sizes = { N = 3 }
        [inputs]
        "µ" = "float32"
        int = "int16[N]"
        I = "int8"
        double = "float32[N]"
        this = "bool"
        errno = "int64"
        angle = "float64"
        [outputs]
        double = "float32[N]"
        errno = "int64"
        NULL = "float64"
    ''')
    source = r"""
        #include <cerrno>
        #include <cmath>
        #include <cstdio>
        #include "exp_kernel.h"
        int main() {
            const int16_t x[exp_kernel_N] = {2, 4, -8};
            float y[] = {10, 20, 30};
            int64_t total = 100;
            double sine;
            int status = exp_kernel(0.5f, x, -3, y, true, &total, 1e300, &sine);
            std::printf("%d %g %g %g %d", status, y[0], y[1], y[2], int(total));
            return std::fabs(sine - std::sin(1e300)) > 1e-12;
        }
    """
    assert name == "exp_kernel"
    assert printed(build(source, ("g++", "-std=c++11"))) == "0 8 19 23 98"


def test_python_loops_with_a_time_loop_are_exported(autotune, build, tmp_path):
    (tmp_path / "mine.py").write_text(SMOOTHING)
    ran = autotune("export", f"{tmp_path}/mine.py:smooth", "--out", tmp_path / "out")
    assert ran.status == 0
    program = build("""
        #include <stdio.h>
        #include "smooth.h"
        int main(void) {
            double u[5] = {0, 0, 8, 0, 0}, v[5] = {0}, middle;
            int status = smooth(u, v, 0.5, &middle);
            printf("%d %g %g %g", status, u[1], v[1], middle);
        }
    """)
    assert printed(program) == "0 0 0 4"


def test_a_hostile_label_stays_a_comment_and_overlap_is_refused(export, build, tmp_path):
    label = '../x */\n#error out\n/* ??/\n"<b>\x1b[2J\u202e\\'
    commented = DOUBLING.replace('X[i]"', 'X[i]  # */ /* ??/"')
    [name] = export(f"name = {json.dumps(label)}\n{commented}")
    written = {path.relative_to(tmp_path).as_posix() for path in tmp_path.rglob("*.[oh]")}
    assert written == {f"out/{name}.o", f"out/{name}.h"}
    program = build(f"""
        #include <stdio.h>
        #include "{name}.h"
        int main(void) {{
            float data[80] = {{1}};
            printf("%d ", {name}(data, data + 39) == AUTOTUNE_OVERLAP && data[39] == 0);
            printf("%d ", {name}(data + 39, data) == AUTOTUNE_OVERLAP);
            printf("%d ", {name}(data, data + 40));
            printf("%g", data[40]);
        }}
    """)
    assert printed(program) == "1 1 0 2"


def test_a_bad_index_has_a_status_of_its_own(export, build):
    inputs = 'inputs = { X = "float32[40]", Ids = "int32[40]" }'
    [name] = export(DOUBLING.replace("X[i]", "X[Ids[i]]").replace(DOUBLING.splitlines()[2], inputs))
    program = build(f"""
        #include <stdio.h>
        #include "{name}.h"
        int main(void) {{
            float x[40] = {{1, 3}}, y[40] = {{0}};
            int32_t ids[40] = {{1, 40}};
            printf("%d ", {name}(x, ids, y) == AUTOTUNE_BAD_INDEX && y[0] == 0);
            ids[1] = 39;
            printf("%d ", {name}(x, ids, y));
            printf("%g", y[0]);
        }}
    """)
    assert printed(program) == "1 0 6"


CPUS = {"amd": "znver5", "intel": "graniterapids", "work": "x86-64-v3", "nest": "x86-64"}


@pytest.fixture
def four_exports(export, build):
    """A program that calls an export for each of the CPUs, and prints its status and result."""
    # The last two names are also those of functions inside every threaded export.
    for name, cpu in CPUS.items():
        export(DOUBLING, "--name", name, "--cpu", cpu, "--schedule", "threaded", "--threads", 2)
    includes = "".join(f'#include "{name}.h"\n' for name in CPUS)
    calls = "".join(f'y[0] = 0; s = {name}(x, y); printf("%d:%g ", s, y[0]);' for name in CPUS)
    main = f"int main(void) {{ float x[40] = {{3}}, y[40]; int s; {calls} }}"
    return build(f"#include <stdio.h>\n{includes}{main}\n")


@pytest.mark.skipif(not X86, reason="needs x86-64")
def test_an_export_says_so_where_the_cpu_lacks_its_features_and_a_plainer_one_runs(four_exports):
    runs = [target_cpu(cpu).features <= host_cpu().features for cpu in CPUS.values()]
    assert printed(four_exports).split() == ["0:6" if each else "2:0" for each in runs]
    assert not all(runs)


@pytest.mark.skipif(not (X86 and QEMU), reason="needs x86-64 and qemu-user")
def test_it_says_so_on_older_cpus_too(four_exports):
    for older in ("Opteron_G1", "Nehalem", "Haswell,-xsave"):
        assert printed(QEMU, "-cpu", older, four_exports).split() == ["2:0", "2:0", "2:0", "0:6"]


def test_code_is_exported_for_the_other_architecture(export, tmp_path):
    cpu, machine = ("neoverse-v2", 183) if X86 else ("haswell", 62)  # ELF's numbers
    export(DOUBLING, "--name", "twice", "--cpu", cpu, "--schedule", "threaded", "--threads", 2)
    assert (tmp_path / "out/twice.o").read_bytes()[18] == machine
    assert ("sve2" if X86 else "avx2") in (tmp_path / "out/twice.h").read_text()


def test_a_bad_name_or_folder_is_refused_with_a_fix(export, tmp_path):
    assert "Try free_kernel" in export(DOUBLING, "--name", "free")
    (tmp_path / "out").touch()
    assert "Name another folder" in export(DOUBLING)


def test_a_range_is_one_function_that_takes_its_sizes(export, build, tmp_path):
    window = """
        compute = "Y[m, i] = sum(X[m, i + r] * F[r] for r in range(R))"
        inputs = { X = "float32[M, N]", F = "float32[R]" }
        outputs = { Y = "float32[M, N - R + 1]" }
        sizes = { M = 2, N = "1..70", R = "1..5" }
    """
    assert export(window, "--name", "window") == ["window"]
    header = (tmp_path / "out" / "window.h").read_text()
    assert "N: from 1 to 70" in header and "AUTOTUNE_BAD_SIZES        a size is outside" in header
    program = build(r"""
        #include <stdio.h>
        #include "window.h"
        static float X[2 * window_N_max], F[window_R_max], Y[2 * window_N_max + 1];
        int main(void) {
            int wrong = 0;
            for (int i = 0; i < 2 * window_N_max; i++) X[i] = i % 7;
            for (int r = 0; r < window_R_max; r++) F[r] = r + 1;
            for (int R = window_R_min; R <= window_R_max; R++)
                for (int N = R; N <= window_N_max; N++) {
                    int W = N - R + 1;
                    Y[2 * W] = -1;
                    wrong += window(X, F, Y, N, R) + (Y[2 * W] != -1);
                    for (int at = 0; at < 2 * W; at++) {
                        float sum = 0;
                        for (int r = 0; r < R; r++) sum += X[at / W * N + at % W + r] * F[r];
                        wrong += Y[at] != sum;
                    }
                }
            printf("%d\n", wrong);
            printf("%d %d ", window(X, F, Y, 71, 1), window(X, F, Y, -1, 1));
            printf("%d %d\n", window(X, F, Y, INT64_MAX, 1), window(X, F, Y, 2, 5));
            printf("%d %d\n", window(X, F, X + 20, 10, 1), window(X, F, X + 20, 11, 1));
        }
    """)
    assert printed(program).splitlines() == ["0", "5 5 5 5", "0 3"]


@pytest.mark.parametrize("threads", [1, 2])
def test_constants_are_prepared_once_into_a_block_that_stands_for_them(export, build, threads):
    text = """
        compute = "Y[m, n] = gain * sum(X[m, k] * W[n, k] for k in range(K)) + Bias[n]"
        constants = ["W", "Bias", "gain"]
        inputs = { W = "float32[N, K]", X = "float32[M, K]", Bias = "float32[N]", gain = "float32" }
        outputs = { Y = "float32[M, N]" }
        sizes = { M = "1..9", N = 150, K = 130 }
    """
    assert export(text, "--name", "dense", "--threads", threads) == ["dense"]
    program = build(r"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include "dense.h"
        enum { N = dense_N, K = dense_K };
        static float W[N * K], X[9 * K], Bias[N], Y[9 * N];

        int main(void) {
            void *first = malloc(dense_prepared_bytes), *block = malloc(dense_prepared_bytes);
            for (int i = 0; i < N * K; i++) W[i] = i % 7 - 3;
            for (int i = 0; i < 9 * K; i++) X[i] = i % 5 - 2;
            for (int i = 0; i < N; i++) Bias[i] = i;
            int faults = dense_prepare(W, Bias, 2, first);
            memcpy(block, first, dense_prepared_bytes);
            memset(first, 1, dense_prepared_bytes), memset(W, 1, sizeof W), Bias[3] = -1;
            for (int rows = 1; rows <= 9; rows += 4) {
                faults += dense(X, block, Y, rows);
                for (int m = 0; m < rows; m++) for (int n = 0; n < N; n++) {
                    float sum = 0;
                    for (int k = 0; k < K; k++) sum += X[m * K + k] * ((n * K + k) % 7 - 3);
                    faults += Y[m * N + n] != 2 * sum + n;
                }
            }
            printf("%d %d\n", faults, dense(X, block, (float *)block, 1) == AUTOTUNE_OVERLAP);
        }
    """)
    assert printed(program) == "0 1\n"
