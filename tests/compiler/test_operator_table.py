import operator_table


def test_the_manual_lists_the_operators_of_the_code():
    assert operator_table.PAGE.read_text() == operator_table.page(), "run `make docs`"
