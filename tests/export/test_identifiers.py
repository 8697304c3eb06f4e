import pytest

from autotune.export.identifiers import function_names, identifier


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("gemm", "gemm"),
        ("layer norm (v2)", "layer_norm_v2"),
        ("../../etc/x", "etc_x"),
        ("3x3", "kernel_3x3"),
        ("*/", "kernel"),
        ("café", "cafe"),
        ("行列", "u884cu5217"),
        ("double", "double_kernel"),
        ("_new", "new_kernel"),
        ("exp", "exp_kernel"),
        ("free", "free_kernel"),
        ("main", "main_kernel"),
        ("int8_t", "int8_t_kernel"),
        ("autotune_kernel", "kernel_autotune_kernel"),
    ],
)
def test_a_label_becomes_a_name_that_c_leaves_free(label, name):
    assert identifier(label) == name == identifier(name)


def test_workloads_are_named_by_the_sizes_that_differ():
    assert function_names("gemm", [{"M": 4, "N": 8}]) == ["gemm"]
    assert function_names("gemm", [{"M": 4, "N": 8}, {"N": 8, "M": 5}]) == ["gemm_M4", "gemm_M5"]


def test_a_long_label_still_names_a_file():
    assert len(function_names("行" * 300, [{}])[0]) < 100


@pytest.mark.windows
@pytest.mark.parametrize("label", ["nul", "Aux", "com1", "CreateThread"])
def test_no_name_is_that_of_a_device_or_of_a_function_of_windows(label):
    assert identifier(label) == f"{label}_kernel"
