import pytest

from agent.errors import InputError
from agent.monitor.faults.labels import Label
from agent.replay.logs.options import Notes
from agent.replay.logs.text import LogFile
from agent.replay.orders import HEALTHY, Order, read_orders

DAY, JAN_1 = 86400, 1767225600
HEADER = "id,start,end,fault,arrived\n"


@pytest.fixture
def orders(tmp_path):
    def read(content, **options):
        (tmp_path / "orders.csv").write_text(content)
        return read_orders(LogFile("orders.csv", tmp_path / "orders.csv"), Notes(), **options)

    return read


@pytest.mark.parametrize(
    "content",
    [
        HEADER + "wo-1,2026-01-01T00:00:00Z,2026-01-02T00:00:00Z,leak,2026-01-14T00:00:00Z\n",
        HEADER + f"wo-1,{JAN_1},{JAN_1 + DAY},leak,{JAN_1 + 13 * DAY}000\n",
        HEADER + "wo-1,1 Jan 2026 0:00,2 Jan 2026 0:00,leak,14 Jan 2026 0:00\n",
        HEADER + "wo-1,46023,46024.0,leak.,46036.0\n",
        "Repairs\n\nFault;Work Order;From;To;Closed;Cost\n"
        "leak;wo-1;1/1/2026;1/2/2026 0:00;1/14/2026 0:00;9,5\n",
    ],
    ids=["iso", "unix", "month names", "a spreadsheet", "an export"],
)
def test_forms_of_one_order(orders, content):
    assert orders(content) == [Order(Label("wo-1", JAN_1, JAN_1 + DAY, {"leak": True}), JAN_1 + 13 * DAY)]


def test_a_bare_date_covers_its_day_and_an_order_never_arrives_before_its_end(orders):
    (order,) = orders(HEADER + "a,2026-01-01,2026-01-02,leak,2026-01-02 15:00\n")
    assert (*order.label.span, order.arrived) == (JAN_1, JAN_1 + 2 * DAY - 1, JAN_1 + 2 * DAY - 1)


@pytest.mark.parametrize("columns", ["start", "end", "time", "Date", "start,end", "end,start", "date,time"])
@pytest.mark.parametrize(("written", "length"), [("2026-01-01 00:00", 0), ("2026-01-01", DAY - 1)])
def test_one_time_is_enough(orders, columns, written, length):
    (order,) = orders(f"id,fault,{columns}\na,leak,{written}{',' * columns.count(',')}\n")
    assert order.label.span == (JAN_1, JAN_1 + length)


@pytest.mark.parametrize("name", ["Finish", "repaired", "until"])
def test_an_end_under_another_usual_name_is_not_lost(orders, name):
    [order] = orders(f"id,start,{name},fault\nwo,2026-03-02,2026-03-09,leak\n")
    assert order.label.span[1] - order.label.span[0] == 8 * 86400 - 1


def test_a_note_names_the_dates_that_a_table_with_one_time_leaves_unread(tmp_path):
    (path := tmp_path / "orders.csv").write_text(
        "id,start,Ende,who,fault\nwo,2026-03-02,2026-03-09,Al,leak\n"
    )
    read_orders(LogFile(path.name, path), notes := Notes())
    [note] = notes.kept
    assert "'Ende'" in note and "who" not in note


def test_findings(orders):
    rows = ["a,leak + bearing,", "a,fouling,no", "b,None,"]
    found = orders("start,end,id,fault,present\n" + "".join(f"{JAN_1},{JAN_1},{row}\n" for row in rows))
    assert [order.label.labels for order in found] == [
        {"leak": True, "bearing": True, "fouling": False},
        {HEALTHY: False},
    ]
    assert found[0].arrived is None


def test_a_plant_wide_table_is_narrowed_to_one_asset(orders):
    content = f"id,asset,start,end,fault\na,pump1,{JAN_1},{JAN_1},leak\nb,Pump2,{JAN_1},{JAN_1},leak\n"
    with pytest.raises(InputError, match="--asset: pump1, Pump2"):
        orders(content)
    assert [order.label.id for order in orders(content, asset="pump2")] == ["b"]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,2026-01-02,2026-01-01,leak,", "line 2: .*must start before it ends"),
        ("a,2026-01-01,soon,leak,", "line 2: in column 'end', 'soon' is not a time"),
        ("a,,,leak,", "line 2: column 'start' is empty"),
        ("a,2026-01-02,2026-01-03,leak,2026-01-01", "line 2: order 'a' arrived before it started"),
        (
            "a,2026-01-01,2026-01-02,leak,\na,2026-01-01,2026-01-03,leak,",
            "line 3: order 'a' is listed before",
        ),
        ("a,01/02/2026,03/02/2026,leak,", "--date-order"),
        ("a,2026-01-01", "line 2: the row ends before column 'end'"),
    ],
)
def test_bad_orders(orders, rows, cause):
    with pytest.raises(InputError, match=cause):
        orders(HEADER + rows)
