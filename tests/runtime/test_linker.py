from benchmarks.large_arrays import status_of_process


def test_code_loads_where_a_large_array_parts_the_free_addresses():
    assert status_of_process(gap=1) == 0
