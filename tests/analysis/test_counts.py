import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis.cells import number
from analysis.counts import format_count, parse_count


@pytest.mark.parametrize("read", [parse_count, number])
def test_counts_read_as_people_type_them(read):
    typed = ["124M", "1.5B", "2e9", "2,000,000", "500 k", "1_000", "1.4t"]
    assert list(map(read, typed)) == pytest.approx([124e6, 1.5e9, 2e9, 2e6, 5e5, 1e3, 1.4e12])


@given(st.integers(1, 10**24))
def test_a_printed_count_reads_back_to_three_digits(count):
    assert parse_count(format_count(count)) == pytest.approx(count, rel=5.1e-3)


@given(st.floats(1, 1e15), st.sampled_from(["", ".", " ", "\xa0", "'"]))
def test_a_number_with_a_decimal_comma_reads_back(value, group):
    text = f"{value:_.4f}".replace(".", ",").replace("_", group)
    assert number(text, decimal_comma=True) == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize("text", ["", "n/a", "1.2.3", "1,300B", "1,23,4", "=1+1", "12 monkeys"])
def test_what_has_no_one_value_is_no_number(text):
    assert math.isnan(number(text))
