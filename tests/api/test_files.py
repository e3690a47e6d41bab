import codecs

import pytest

from moorage_api.errors import ConfigError
from moorage_api.files import read_bytes, read_text

TEXT = "Zoë paid 5 €\n"


@pytest.mark.parametrize(
    "saved",
    [
        *(TEXT.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32", "cp1252")),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
    ],
)
def test_a_file_is_the_same_text_however_it_was_saved(tmp_path, saved):
    (tmp_path / "file").write_bytes(saved)
    assert read_text(tmp_path / "file") == TEXT


def test_an_empty_file_is_empty_text_and_logs_nothing(tmp_path, caplog):
    (tmp_path / "file").touch()
    assert (read_text(tmp_path / "file"), caplog.text) == ("", "")


def test_a_file_at_the_limit_is_read_and_an_endless_one_is_refused(tmp_path):
    (tmp_path / "file").write_bytes(b"1234")
    assert read_bytes(tmp_path / "file", 4) == b"1234"
    with pytest.raises(ConfigError, match="/dev/zero: the file is larger than 4 MiB"):
        read_bytes("/dev/zero")
