import pytest

from toolturn import tool
from toolturn.quality import lint


def read_inbox(): ...
def fetch_page(url: str): ...
def get_ticket(id: int): ...
def get_ticket_status(id: int): ...
def get_weather(city: str): ...
def send_email(to: str, body: str): ...
def create_payment(iban: str): ...
def set_alarm(hour: int): ...


def found(*tools):
    return [f for f in lint(list(tools)) if f.rule == "undeclared-untrusted"]


@pytest.mark.parametrize("source", [read_inbox, fetch_page, get_ticket])
@pytest.mark.parametrize("sender", [send_email, create_payment])
def test_outside_text_beside_a_way_out_is_a_warning(source, sender):
    (warning,) = found(source, sender, get_weather)
    assert (warning.severity, warning.tool) == ("warning", "*")
    assert source.__name__ in warning.message and sender.__name__ in warning.message


@pytest.mark.parametrize(
    "tools",
    [
        [tool(read_inbox, untrusted=True), send_email],
        [tool(read_inbox, untrusted=False), send_email],
        [read_inbox, tool(send_email, approval=True)],
        [read_inbox, set_alarm],
        [get_weather, get_ticket_status, send_email],
        [fetch_page],
    ],
)
def test_a_set_that_is_guarded_or_lacks_one_side_passes(tools):
    assert not found(*tools)


@pytest.mark.parametrize(
    "tools",
    [
        [read_inbox, tool(send_email, targets=["to"])],
        [get_weather, fetch_page],
        [{"name": name, "parameters": {"type": "object"}} for name in ("read_mail", "send_mail")],
    ],
)
def test_a_doubtful_set_gets_a_note(tools):
    assert [f.severity for f in found(*tools)] == ["note"]
