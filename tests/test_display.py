"""What the commands print."""

from postbell.cli import display


def test_a_table_in_a_pipe_keeps_each_row_on_one_line(capsys, monkeypatch):
    monkeypatch.delenv("COLUMNS", raising=False)
    row = {f"column_{number}": f"order.shipped.{number}" for number in range(12)}
    display.table("Wide", [row])
    assert capsys.readouterr().out.splitlines()[-1].split() == list(row.values())
