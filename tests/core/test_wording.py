import pytest

from sds.core.text.wording import name_text, parse_size, seconds_text, size_text


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("256M", 256 << 20),
        ("256m", 256 << 20),
        (" 256 MiB ", 256 << 20),
        ("0.5TiB", 1 << 39),
        ("500 GB", 500 * 10**9),
        ("4096", 4096),
        ("9B", 9),
    ],
)
def test_sizes_as_people_type_them(text, size):
    assert parse_size(text) == size


@pytest.mark.parametrize("text", ["", "M", "-1G", "1,5G", "1e9", "12 parsecs", "99999P", "9" * 400])
def test_what_is_not_a_size(text):
    with pytest.raises(ValueError, match="size"):
        parse_size(text)


def test_sizes_and_times_have_three_digits():
    assert [size_text(n) for n in (0, 999, 1010, 5 << 29)] == ["0 B", "999 B", "0.986 KiB", "2.5 GiB"]
    assert [seconds_text(s) for s in (5e-6, 0.9999, 0.25, 110, 600)] == [
        "5 us",
        "1 s",
        "250 ms",
        "110 s",
        "10 min",
    ]


def test_a_name_stays_on_one_line():
    assert name_text(b"caf\xc3\xa9\n\x1b[1m\xff") == "café\\n\\x1b[1m\\xff"
