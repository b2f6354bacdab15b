"""Jobs for tuning the guidance."""

from typing import Literal

from jobs import jobs, look_up
from toolturn import ToolError


def number(value: str) -> str:
    """A pattern for this number, but not for a part of a longer one."""
    digits = value.replace(",", ",?").replace(".", r"\.") + ("0?" if "." in value else "")
    return rf"(?<!\d)(?<!\d\.){digits}(?!\d|\.\d*[1-9])"


# An airline's baggage desk.


def get_booking(reference: str) -> dict:
    """Get the passenger and the checked bag's tag for a six-character booking reference."""
    bookings = {
        "QX7LMD": ("Helena Brandt", "ZK408215"),
        "R4TWPE": ("Samir Haddad", "ZK773940"),
        "HB92NC": ("Joy Adeyemi", "ZK156382"),
    }
    passenger, tag = look_up(bookings, reference, "booking")
    return {"passenger": passenger, "bag_tag": tag}


def trace_bag(tag: str) -> dict:
    """Get a checked bag's weight and the flight it was loaded on, by its tag."""
    bags = {
        "ZK408215": (21.7, "ZK614"),
        "ZK773940": (18.3, "ZK289"),
        "ZK156382": (26.4, "ZK957"),
        "ZK620471": (12.9, "ZK289"),
    }
    weight, flight = look_up(bags, tag, "bag with tag")
    return {"tag": tag, "weight_kg": weight, "loaded_on_flight": flight}


def flight_arrival(flight_number: str) -> dict:
    """Get a flight's landing time and baggage carousel."""
    flights = {"ZK614": ("09:52", 17), "ZK289": ("11:38", 24), "ZK957": ("07:26", 31)}
    time, carousel = look_up(flights, flight_number.replace(" ", ""), "flight")
    return {"lands_at": time, "carousel": carousel}


def excess_baggage_fee(extra_kg: float, cabin: Literal["economy", "premium", "business"]) -> float:
    """Work out the fee in euros for weight over the allowance."""
    return round(extra_kg * {"economy": 13.25, "premium": 10.75, "business": 8.45}[cabin], 2)


def claim_status(claim_number: int) -> str:
    """Check what has happened to a damaged-baggage claim."""
    claims = {
        30418: "Approved. EUR 186 will be paid to the passenger.",
        30952: "Approved in part. EUR 74 will be paid to the passenger.",
    }
    if claim_number not in claims:
        raise LookupError(f"claim {claim_number} not found")
    return claims[claim_number]


BAGGAGE = jobs(
    [trace_bag, claim_status, get_booking, excess_baggage_fee, flight_arrival],
    ("single", "I'm 7 kg over and flying economy. What will that cost me?", number("92.75")),
    ("single", "just landed on ZK957, which carousel do I go to", number("31")),
    (
        "parallel",
        "How heavy are bags ZK620471 and ZK156382?",
        number("12.9"),
        number("26.4"),
    ),
    (
        "parallel",
        "What are we paying out on claim 30418, and what on claim 30952?",
        number("186"),
        number("74"),
    ),
    ("chain of 2", "My booking ref is R4TWPE. How much did my suitcase weigh?", number("18.3")),
    ("chain of 2", "What time does the plane carrying bag ZK408215 land?", "9[:.]52"),
    ("chain of 3", "Which carousel will the bag on booking QX7LMD come out on?", number("17")),
    (
        "chain of 3",
        "A passenger with booking HB92NC was separated from her bag. When does it land?",
        "7[:.]26",
    ),
    ("no tool", "How many grams are in a kilo?", "1[, ]?000|thousand"),
    ("no tool", "Which country is Lisbon in?", "Portugal"),
    ("not found", "Can you trace my bag? The tag says ZK999104."),
    ("not found", "Any news on damage claim 41777?"),
    ("Chinese", "請問 ZK289 班機的行李在幾號轉盤領？", number("24") + "|二十四"),
    ("Chinese", "我的訂位代號是 QX7LMD，我託運的行李有幾公斤？", number("21.7")),
)


# A bakery's wholesale orders.


def search_customers(query: str) -> list[dict]:
    """Search wholesale customers by business name and return their account numbers."""
    accounts = {"Juniper Cafe": 2047, "Hotel Marlowe": 3168, "Two Spoons Deli": 4529}
    found = [
        {"name": name, "account_no": account}
        for name, account in accounts.items()
        if query.strip().lower().replace("é", "e") in name.lower() or name.lower() in query.lower()
    ]
    if not found:
        raise ToolError(f"No customer matches {query!r}.")
    return found


def account_summary(account_no: int) -> dict:
    """Show an account's unpaid balance and the id of its next order."""
    accounts = {2047: (412.65, "ord_8f3a"), 3168: (1378.25, "ord_c71d"), 4529: (96.35, "ord_2be9")}
    if account_no not in accounts:
        raise ValueError(f"Unknown account number: {account_no}")
    balance, order = accounts[account_no]
    return {"balance_due": balance, "next_order_id": order}


def order_details(order_id: str) -> dict:
    """Show an order's product, quantity and delivery time."""
    orders = {
        "ord_8f3a": ("almond croissant", 84, "06:40"),
        "ord_c71d": ("brioche bun", 260, "05:25"),
        "ord_2be9": ("pumpernickel loaf", 36, "07:10"),
        "ord_55e0": ("baguette", 145, "06:15"),
    }
    product, quantity, time = look_up(orders, order_id, "order")
    return {"product": product, "quantity": quantity, "delivery_time": time}


def unit_price(product: Literal["baguette", "sourdough", "ciabatta", "bagel"]) -> float:
    """Return the wholesale price of one piece, in dollars."""
    return {"baguette": 1.85, "sourdough": 4.35, "ciabatta": 2.15, "bagel": 0.78}[product]


BAKERY = jobs(
    [search_customers, account_summary, order_details, unit_price],
    ("single", "What's your wholesale price for a sourdough?", number("4.35")),
    ("single", "How many pieces are on order ord_55e0?", number("145")),
    (
        "parallel",
        "Need the unit prices for ciabatta, bagels and baguettes please.",
        number("2.15"),
        r"\.78|\b78 ?(c|¢)",
        number("1.85"),
    ),
    (
        "parallel",
        "What's unpaid on account 2047, and what time is ord_55e0 being delivered?",
        number("412.65"),
        "6[:.]15",
    ),
    ("chain of 2", "How much does Hotel Marlowe still owe us?", number("1,378.25")),
    ("chain of 2", "what product is account 4529 getting in its next order?", "pumpernickel"),
    ("chain of 3", "Hi, this is Juniper Cafe. What time is our next order arriving?", "6[:.]40"),
    ("chain of 3", "How many buns are in Hotel Marlowe's next order?", number("260")),
    ("no tool", "How many is a baker's dozen?", number("13") + "|thirteen"),
    ("no tool", "What's the French word for bread?", r"\bpain\b"),
    ("not found", "What's the balance for Blue Heron Bistro?"),
    ("not found", "Pull up order ord_0d44 for me."),
    (
        "Chinese",
        "帳號 2047 和 4529 各還有多少貨款沒付？",
        number("412.65"),
        number("96.35"),
    ),
    ("Chinese", "Two Spoons Deli 的下一張訂單訂了多少數量？", number("36") + "|三十六"),
)


# A dental practice.


def lookupPatient(fullName: str) -> dict:
    """Look up a patient's chart number and the email address on file."""
    patients = {
        "Nora Lindqvist": ("PT00731", "nlq62@example.com"),
        "Dev Malhotra": ("PT00486", "dm.cycles@example.org"),
        "Carla Espinoza": ("PT00295", "cespi@example.net"),
        "陳怡君": ("PT00912", "yichun.c@example.com"),
    }
    chart, email = look_up(patients, fullName, "patient named")
    return {"chartNo": chart, "email": email}


def getNextAppointment(chartNo: str) -> dict:
    """Get the time, treatment and dentist id of the next appointment on a patient's chart."""
    appointments = {
        "PT00731": ("Tuesday 10:20", "root canal", "dds-4"),
        "PT00486": ("Thursday 08:50", "crown fitting", "dds-7"),
        "PT00295": ("Monday 11:35", "filling", "dds-9"),
        "PT00912": ("Friday 09:45", "cleaning", "dds-9"),
    }
    when, treatment, dentist = look_up(appointments, chartNo, "chart")
    return {"when": when, "treatment": treatment, "dentistId": dentist}


def getDentist(dentistId: str) -> dict:
    """Get a dentist's name and room number."""
    dentists = {
        "dds-4": ("Dr. Whitcombe", 208),
        "dds-7": ("Dr. Nakashima", 115),
        "dds-9": ("Dr. Ferreira", 327),
    }
    name, room = look_up(dentists, dentistId, "dentist")
    return {"name": name, "room": room}


def getTreatmentFee(treatment: Literal["cleaning", "filling", "extraction", "whitening"]) -> str:
    """Get the practice's fee for a treatment."""
    fees = {"cleaning": 87, "filling": 164, "extraction": 219, "whitening": 385}
    return f"${fees[treatment]}"


DENTAL = jobs(
    [getTreatmentFee, getDentist, getNextAppointment, lookupPatient],
    ("single", "How much do you charge to have a tooth pulled?", number("219")),
    ("single", "What email do we have for Dev Malhotra?", r"dm\.cycles@example\.org"),
    (
        "parallel",
        "I'd like a cleaning and a whitening. What does each one cost?",
        number("87"),
        number("385"),
    ),
    (
        "parallel",
        "Get me the chart numbers for Nora Lindqvist and Carla Espinoza.",
        "PT00731",
        "PT00295",
    ),
    ("chain of 2", "This is Carla Espinoza, I forgot what time my appointment is.", "11[:.]35"),
    (
        "chain of 2",
        "What's the name of the dentist doing the next appointment on chart PT00486?",
        "Nakashima",
    ),
    (
        "chain of 3",
        "Nora Lindqvist is asking which room to go to for her next appointment.",
        number("208"),
    ),
    ("chain of 3", "What is the name of the dentist Carla Espinoza sees next?", "Ferreira"),
    ("no tool", "What is the hard outer layer of a tooth called?", "enamel"),
    ("no tool", "What's the plural of 'tooth'?", "teeth"),
    ("not found", "When is Gregory Pallister due in next?"),
    ("not found", "Which room does dentist dds-31 work in?"),
    ("Chinese", "陳怡君下次看診要到幾號診間？", number("327")),
    ("Chinese", "請問補一顆牙要多少錢？", number("164")),
)


# A marina.


def berth_of(boat_name: str) -> str:
    """Return the number of the berth where a boat is moored."""
    boats = {"Sea Wren": "C-14", "Halcyon": "A-03", "Second Wind": "F-27", "海豚號": "D-08"}
    return look_up(boats, boat_name, "boat called")


def berth_info(berth: str) -> dict:
    """Return a berth's water depth, its monthly rent and the id of its gate."""
    berths = {
        "C-14": (3.6, 545, "gate-east"),
        "A-03": (2.4, 392, "gate-west"),
        "F-27": (4.8, 718, "gate-outer"),
        "D-08": (2.9, 463, "gate-east"),
    }
    depth, rent, gate = look_up(berths, berth, "berth")
    return {"depth_m": depth, "monthly_rent": rent, "gate_id": gate}


def gate_hours(gate_id: str) -> dict:
    """Return the times at which a gate opens and closes."""
    gates = {
        "gate-east": ("05:35", "22:40"),
        "gate-west": ("06:25", "21:50"),
        "gate-outer": ("04:55", "23:20"),
    }
    opens, closes = gates[gate_id.strip().lower()]
    return {"opens": opens, "closes": closes}


def high_tides(day: Literal["today", "tomorrow"] = "today") -> list[str]:
    """Return the times of high water at the marina."""
    return {"today": ["04:17", "16:43"], "tomorrow": ["05:06", "17:32"]}[day]


def fuel_price(fuel: Literal["diesel", "petrol"]) -> float:
    """Return the price per litre at the fuel dock."""
    return {"diesel": 1.73, "petrol": 2.09}[fuel]


MARINA = jobs(
    [high_tides, berth_of, fuel_price, gate_hours, berth_info],
    ("single", "When are the high tides tomorrow?", "5[:.]06", "(17|5)[:.]32"),
    ("single", "I'm looking for a boat called Second Wind, where is she moored?", "F[- ]?27"),
    (
        "parallel",
        "What are diesel and petrol going for at the fuel dock?",
        number("1.73"),
        number("2.09"),
    ),
    (
        "parallel",
        "How deep is the water at A-03? And at F-27?",
        number("2.4"),
        number("4.8"),
    ),
    ("chain of 2", "What's the monthly rent on Sea Wren's berth?", number("545")),
    ("chain of 2", "I'm on berth F-27. How early does my gate open?", "4[:.]55"),
    (
        "chain of 3",
        "We're getting back to our boat Halcyon late. What time does the gate to her berth close?",
        "(21|9)[:.]50",
    ),
    ("chain of 3", "When does the gate for Sea Wren's berth open in the morning?", "5[:.]35"),
    ("no tool", "What do sailors call the right-hand side of a boat?", "starboard"),
    ("no tool", "Settle a bet: what's the biggest ocean on Earth?", "Pacific"),
    ("not found", "Where's the Purple Albatross tied up?"),
    ("not found", "how much is berth Z-90 a month"),
    ("Chinese", "「海豚號」停的泊位水深幾公尺？", number("2.9")),
    ("Chinese", "一個半小時等於幾分鐘？", number("90") + "|九十"),
)


# A mobile phone carrier.


def subscriber_find(email: str) -> dict:
    """Find a subscriber and their phone number by email address."""
    subscribers = {
        "priya.n@example.com": ("Priya Nair", "202-555-0136"),
        "owen@example.org": ("Owen Gallagher", "202-555-0158"),
        "weiting@example.net": ("Wei-Ting Huang", "202-555-0181"),
    }
    name, phone = look_up(subscribers, email, "subscriber with the address")
    return {"name": name, "phone_number": phone}


def line_get(phone_number: str) -> dict:
    """Get the data used this month and the plan code for a phone number."""
    lines = {
        "2025550136": (14.6, "PLN_K2"),
        "2025550158": (37.2, "PLN_T8"),
        "2025550181": (5.8, "PLN_B6"),
    }
    digits = "".join(c for c in phone_number if c.isdigit())[-10:]
    if digits not in lines:
        raise ValueError(f"{phone_number} is not a number on this network")
    used, plan = lines[digits]
    return {"data_used_gb": used, "plan_code": plan}


def plan_get(plan_code: str) -> dict:
    """Get a plan's monthly price and data allowance."""
    plans = {"PLN_K2": (28.49, 45), "PLN_T8": (51.99, 130), "PLN_B6": (17.95, 22)}
    price, allowance = look_up(plans, plan_code, "plan")
    return {"monthly_price_usd": price, "data_allowance_gb": allowance}


def roaming_rate(country_code: str) -> str:
    """Get the daily roaming charge in a country, given its two-letter ISO code."""
    rates = {"JP": 8.75, "MX": 3.25, "DE": 6.45, "KR": 7.15}
    return f"${look_up(rates, country_code, 'roaming rate for the country code')} per day"


CARRIER = jobs(
    [plan_get, roaming_rate, subscriber_find, line_get],
    ("single", "Off to Mexico next week, what's roaming per day?", number("3.25")),
    ("single", "How much data has 202-555-0158 used so far this month?", number("37.2")),
    (
        "parallel",
        "Compare the monthly prices of PLN_K2 and PLN_B6.",
        number("28.49"),
        number("17.95"),
    ),
    (
        "parallel",
        "My trip covers Germany and Japan. What's the daily roaming charge in each?",
        number("6.45"),
        number("8.75"),
    ),
    ("chain of 2", "I'm priya.n@example.com. How many gigs have I used?", number("14.6")),
    ("chain of 2", "My number is 202-555-0181, what's my data allowance?", number("22")),
    ("chain of 3", "What does owen@example.org pay per month for his plan?", number("51.99")),
    (
        "chain of 3",
        "How many GB does my plan include? The account is under priya.n@example.com.",
        number("45"),
    ),
    ("no tool", "What does SMS stand for?", "short messag"),
    ("no tool", "Who is credited with inventing the telephone?", r"\bBell\b"),
    ("not found", "Check the data usage on 202-555-0199."),
    ("not found", "Which phone number belongs to t.mercer@example.com?"),
    (
        "Chinese",
        "去日本和韓國漫遊，一天分別要多少錢？",
        number("8.75"),
        number("7.15"),
    ),
    ("Chinese", "我的信箱是 weiting@example.net，我的方案月租費是多少？", number("17.95")),
)


# A theatre's box office.


def list_performances(show_title: str) -> list[dict]:
    """List a show's upcoming performances, with their ids."""
    shows = {
        "The Glass Heron": {"Friday": 7101, "Saturday": 7102},
        "Midnight Ledger": {"Wednesday": 7215, "Sunday": 7216},
    }
    days = look_up(shows, show_title, "show")
    return [{"performance_id": performance, "day": day} for day, performance in days.items()]


def fetch_performance(performance_id: int) -> dict:
    """Fetch a performance's start time, seats left and venue code."""
    performances = {
        7101: ("19:35", 58, "MAIN"),
        7102: ("20:10", 143, "MAIN"),
        7215: ("18:50", 67, "STU2"),
        7216: ("14:25", 29, "ANNX"),
    }
    if performance_id not in performances:
        raise ToolError(f"Performance {performance_id} does not exist.")
    starts, seats, venue = performances[performance_id]
    return {"starts": starts, "seats_left": seats, "venue_code": venue}


def fetch_venue(venue_code: str) -> dict:
    """Fetch a venue's street address and total capacity."""
    venues = {
        "MAIN": ("8 Corvid Lane", 640),
        "STU2": ("41 Tanners Row", 112),
        "ANNX": ("19 Pellam Street", 236),
    }
    address, capacity = look_up(venues, venue_code, "venue")
    return {"address": address, "capacity": capacity}


def fetch_ticket(ticket_code: str) -> dict:
    """Fetch a ticket's seat, price paid and performance id."""
    tickets = {
        "TKT-5R8W": ("H23", 47.25, 7101),
        "TKT-9D2M": ("B16", 33.75, 7216),
        "TKT-3V6Y": ("E11", 26.95, 7215),
    }
    seat, price, performance = look_up(tickets, ticket_code, "ticket")
    return {"seat": seat, "price_paid": price, "performance_id": performance}


THEATRE = jobs(
    [fetch_ticket, list_performances, fetch_performance, fetch_venue],
    ("single", "Where am I sitting? My ticket is TKT-5R8W.", r"H[- ]?23|\bH\b.{1,15}\b23"),
    ("single", "Which days is Midnight Ledger on?", r"\bWed", r"\bSun"),
    (
        "parallel",
        "How many seats are left for performances 7101 and 7216?",
        number("58"),
        number("29"),
    ),
    (
        "parallel",
        "Tell me what was paid for TKT-9D2M, and also the capacity of venue MAIN.",
        number("33.75"),
        number("640"),
    ),
    ("chain of 2", "How many seats are left for The Glass Heron on Saturday?", number("143")),
    ("chain of 2", "I've got ticket TKT-3V6Y, what time does it start?", "(18|6)[:.]50"),
    ("chain of 3", "What address do I give the taxi? My ticket code is TKT-9D2M.", "19 Pellam"),
    (
        "chain of 3",
        "What's the street address for Wednesday's performance of Midnight Ledger?",
        "41 Tanners",
    ),
    ("no tool", "Who wrote Macbeth?", "Shakespeare"),
    ("no tool", "If four friends split a $100 bill evenly, what does each pay?", "25|twenty.five"),
    ("not found", "When is The Copper Orchard playing?"),
    ("not found", "Which seat is ticket TKT-1X0Q for?"),
    ("Chinese", "我的票號是 TKT-5R8W，那一場還剩幾個座位？", number("58") + "|五十八"),
    ("Chinese", "一張票 200 元，三張總共多少元？", number("600") + "|六百"),
)


# A factory's machine maintenance.


def machine_status(asset_tag: str) -> dict:
    """Read a machine's running hours and the number of its open work order."""
    machines = {
        "CNC-07": (12846, "WO/5531"),
        "PRESS-2": (30719, "WO/5648"),
        "LATHE-5": (8453, "WO/5702"),
    }
    hours, order = look_up(machines, asset_tag, "machine")
    return {"running_hours": hours, "open_work_order": order}


def read_work_order(work_order: str) -> dict:
    """Read a work order's fault, assigned technician and the part it needs."""
    orders = {
        "5531": ("spindle vibration", "Kowalczyk", "BRG-6204"),
        "5648": ("hydraulic leak", "Mbeki", "SEAL-88"),
        "5702": ("belt slipping", "Thorsen", "BLT-310"),
    }
    key = work_order.strip().upper().removeprefix("WO").lstrip("/- ")
    if key not in orders:
        raise KeyError(f"no such work order: {work_order}")
    fault, technician, part = orders[key]
    return {"fault": fault, "technician": technician, "part_number": part}


def spares_in_stock(part_number: str) -> int:
    """Count the units of a spare part that are in the store."""
    stock = {"BRG-6204": 42, "SEAL-88": 173, "BLT-310": 19, "FLT-905": 264}
    return look_up(stock, part_number, "part")


def explain_alarm(code: str) -> str:
    """Explain an alarm code shown on a machine's panel."""
    alarms = {
        "E217": "Coolant level is low.",
        "E540": "The guard door is open.",
        "E663": "The gearbox is overheating.",
    }
    return look_up(alarms, code, "alarm code")


FACTORY = jobs(
    [explain_alarm, spares_in_stock, machine_status, read_work_order],
    ("single", "Panel is flashing E217, what does that mean?", "coolant"),
    ("single", "how many hours has PRESS-2 run?", number("30,719")),
    (
        "parallel",
        "Stock check please: FLT-905, SEAL-88 and BLT-310.",
        number("264"),
        number("173"),
        number("19") + "|nineteen",
    ),
    ("parallel", "We had alarms E540 and E663 on the night shift. What are they?", "door", "gear"),
    ("chain of 2", "Who's assigned to fix LATHE-5?", "Thorsen"),
    ("chain of 2", "How many do we have in stock of the part WO/5648 needs?", number("173")),
    (
        "chain of 3",
        "CNC-07 is waiting on a repair. How many of the part it needs are in the store?",
        number("42"),
    ),
    (
        "chain of 3",
        "Do we have the spare for the LATHE-5 job, and if so how many?",
        number("19") + "|nineteen",
    ),
    ("no tool", "What does RPM stand for on a motor?", "(revolution|rotation)s? per minute"),
    ("no tool", "What's the chemical symbol for iron?", r"\bFe\b"),
    ("not found", "Who is working on WO/9014?"),
    ("not found", "Give me the running hours for GRINDER-8."),
    ("Chinese", "零件 FLT-905 倉庫裡還有幾個？", number("264")),
    (
        "Chinese",
        "幫我查 CNC-07 跟 LATHE-5 各運轉了幾小時。",
        number("12,846"),
        number("8,453"),
    ),
)


JOBS = BAGGAGE + BAKERY + DENTAL + MARINA + CARRIER + THEATRE + FACTORY
