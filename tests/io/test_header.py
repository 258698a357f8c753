"""The rules that find a CSV file's separator and header when the model names no columns."""

import pytest

from xplain_cli.core.errors import XplainError
from xplain_cli.io.header import find_layout


def layout_of(text):
    return find_layout("data.csv", text.splitlines(keepends=True), (), None, header_first=False)


def test_a_file_with_one_column_is_plain_csv():
    layout = layout_of("age\n30\n40\n")
    assert (layout.sep, layout.header) == (",", ["age"])


def test_a_header_with_no_rows_still_shows_its_separator():
    layout = layout_of("age;pay\n")
    assert (layout.sep, layout.header) == (";", ["age", "pay"])


def test_a_title_above_the_header_is_passed_over():
    layout = layout_of("Payroll,,\nage,pay,size\n30,1,2\n40,3,4\n")
    assert (layout.header_line, layout.header) == (1, ["age", "pay", "size"])


def test_a_saved_index_with_no_name_does_not_hide_the_header():
    layout = layout_of(",age,pay\n0,30,1\n1,40,3\n")
    assert (layout.header_line, layout.header) == (0, ["Unnamed: 0", "age", "pay"])


def test_a_first_line_of_numbers_is_refused_unless_pandas_numbered_the_columns():
    assert layout_of("0,1,2\n5,6,7\n").header == ["0", "1", "2"]
    with pytest.raises(XplainError, match="starts with numbers"):
        layout_of("3,1,2\n5,6,7\n")
