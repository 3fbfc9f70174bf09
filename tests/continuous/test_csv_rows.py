import pytest

from hws import InputError
from hws.channels.endless.parsers import CsvParser


def rows(text):
    return CsvParser("feed", "utf-8", 1000).feed(text.encode(), pytest.fail)


@pytest.mark.parametrize("text", ["town,zip\nAlto,007\n", "town, zip\nAlto, 007\n", "town,zip,\nAlto,007,\n"])
def test_padding_and_a_last_delimiter_change_nothing(text):
    assert rows(text) == [{"town": "Alto", "zip": "007"}]


def test_the_upper_row_of_a_header_is_not_taken_for_it():
    with pytest.raises(InputError, match="does not look like a header"):
        rows("Place,,Values\ntown,zip,level\n")
