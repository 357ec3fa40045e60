import pytest

from sds.core.errors import SdsError
from sds.server.settings import Settings, load_settings


def load(tmp_path, content):
    (tmp_path / "config.toml").write_bytes(content)
    return load_settings(tmp_path / "config.toml")


def test_a_file_as_windows_saves_it(tmp_path):
    assert load(tmp_path, b'\xef\xbb\xbfbudget = "500 GB"\r\nranks = 4\r\n') == Settings(
        budget=500 * 10**9, ranks=4
    )


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'budgte = "1G"', ["budgte", "budget"]),
        (b'budget = "lots"', ["budget", "500 GB"]),
        (b"budget = 500G", ["line 1", '"500G"']),
        (b'model = "fancy"', ["model", "multiplicative"]),
        (b"ranks = 0", ["ranks", "1"]),
        ('budget = "1G"'.encode("utf-16"), ["UTF-8"]),
    ],
)
def test_a_wrong_setting_names_the_file_the_key_and_what_is_allowed(tmp_path, content, words):
    with pytest.raises(SdsError) as raised:
        load(tmp_path, content)
    assert [word for word in ["config.toml", *words] if word not in str(raised.value)] == []
