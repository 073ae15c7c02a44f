import pytest

from wsod.runtime.shell import format_command


@pytest.mark.parametrize(
    ("platform", "expected"),
    [
        ("linux", r"PYTHONPATH='a b' wsod 'C:\new runs' 'out\fast' 'R&D'"),
        ("win32", r'set "PYTHONPATH=a b" && wsod "C:\new runs" out\fast "R&D"'),
    ],
)
def test_format_command_quotes_for_the_platforms_shell(monkeypatch, platform, expected):
    monkeypatch.setattr("sys.platform", platform)
    assert format_command(["wsod", r"C:\new runs", r"out\fast", "R&D"], {"PYTHONPATH": "a b"}) == expected
