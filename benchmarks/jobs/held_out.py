"""The jobs that score the embedded model. Tune on none of them: move them to `tuning` first."""

from jobs import jobs, look_up


def num(value: float) -> str:
    """A pattern for a number, with or without thousands separators and trailing zeros."""
    whole, _, fraction = str(value).partition(".")
    digits = f"{int(whole):,}".replace(",", r"[,\s]?")
    ending = rf"[.,]{fraction}0*" if fraction else ""
    return rf"(?<!\d){digits}{ending}(?!\d)"


def clock(hour: int, minute: int) -> str:
    """A pattern for a time of day, on the 12- or 24-hour clock."""
    return rf"(?<!\d)0?(?:{hour}|{hour % 12 or 12})\s*[:.：h點点時时]\s*{minute:02}(?!\d)"


# Self-storage

RENTERS = {
    "Maya Okonkwo": {"unit": "B14", "balance_due": 83.25},
    "Tom Halloran": {"unit": "C07", "balance_due": 216.75},
    "Ines Duarte": {"unit": "A22", "balance_due": 41.15},
}
UNITS = {
    "B14": {"square_feet": 65, "monthly_rent": 137, "site": "Millbrook"},
    "C07": {"square_feet": 115, "monthly_rent": 209, "site": "Eastgate"},
    "A22": {"square_feet": 35, "monthly_rent": 78, "site": "Canalside"},
}
SITES = {
    "Millbrook": {"gate_closes": "21:45", "manager": "Petra Lindqvist"},
    "Eastgate": {"gate_closes": "20:20", "manager": "Owen Tregarth"},
    "Canalside": {"gate_closes": "19:40", "manager": "Sunil Varkey"},
}


def get_renter(full_name: str) -> dict:
    """Get a storage customer's unit number and outstanding balance in dollars."""
    return look_up(RENTERS, full_name, "renter")


def get_unit(unit_number: str) -> dict:
    """Get a storage unit's size, monthly rent in dollars and site."""
    return look_up(UNITS, unit_number, "unit")


def get_site(site_name: str) -> dict:
    """Get a storage site's gate closing time and manager."""
    return look_up(SITES, site_name, "site")


STORAGE = jobs(
    [get_renter, get_unit, get_site],
    ("single", "How much does Tom Halloran owe us?", num(216.75)),
    ("single", "What time does the gate shut at Canalside?", clock(19, 40)),
    ("parallel", "What's the monthly rent on units B14 and C07?", num(137), num(209)),
    ("chain of 2", "How big is the unit Ines Duarte rents?", num(35)),
    ("chain of 2", "Who manages the site where unit C07 is?", "Tregarth"),
    (
        "chain of 3",
        "Maya Okonkwo wants to get to her unit tonight. When does the gate close there?",
        clock(21, 45),
    ),
    ("no tool", "How many inches are there in a foot?", r"\b12\b|twelve"),
    ("not found", "What's the rent on unit F31?"),
    ("Chinese", "A22 號倉位一個月租金多少？", num(78)),
    ("Chinese", "Tom Halloran 租的倉位有幾平方英尺？", num(115)),
)

# Dry cleaner

TICKETS = {
    "4418": {"garment": "wool coat", "ready_today_at": "16:35", "batch": "L-52"},
    "4463": {"garment": "silk dress", "ready_today_at": "11:50", "batch": "L-57"},
    "4490": {"garment": "suit", "ready_today_at": "14:25", "batch": "L-61"},
}
BATCHES = {
    "L-52": {"machine": "DC2", "operator": "Rosa Quintanar"},
    "L-57": {"machine": "DC5", "operator": "Idris Balogun"},
    "L-61": {"machine": "DC8", "operator": "Hana Vesely"},
}
CYCLES = {"DC2": 7342, "DC5": 2918, "DC8": 11067}
CLEANING_PRICES = {"wool coat": 23.85, "silk dress": 19.45, "suit": 27.35, "duvet": 34.65}


def ticket_details(ticket_no: int) -> dict:
    """Return the garment, ready time and cleaning batch for a dry-cleaning ticket."""
    if str(ticket_no) not in TICKETS:
        raise ValueError(f"unknown ticket {ticket_no}")
    return TICKETS[str(ticket_no)]


def batch_details(batch_id: str) -> dict:
    """Return the machine and operator of a cleaning batch, such as L-10."""
    if batch_id.upper() not in BATCHES:
        raise ValueError(f"unknown batch {batch_id}")
    return BATCHES[batch_id.upper()]


def machine_cycle_count(machine_id: str) -> int:
    """Return how many cycles a cleaning machine has run in total."""
    if machine_id.upper() not in CYCLES:
        raise ValueError(f"unknown machine {machine_id}")
    return CYCLES[machine_id.upper()]


def cleaning_price(garment: str) -> float:
    """Return the price in dollars for cleaning one garment of the given type."""
    if garment.lower() not in CLEANING_PRICES:
        raise ValueError(f"no price listed for {garment}")
    return CLEANING_PRICES[garment.lower()]


CLEANER = jobs(
    [ticket_details, batch_details, machine_cycle_count, cleaning_price],
    ("single", "Hi, my ticket is 4418. When can I pick it up?", clock(16, 35)),
    ("single", "What do you charge to clean a duvet?", num(34.65)),
    ("parallel", "How much for a suit, and how much for a wool coat?", num(27.35), num(23.85)),
    ("parallel", "Who ran batches L-52 and L-61?", "Quintanar", "Vesely"),
    ("chain of 2", "There's a complaint about ticket 4463. Who was the operator?", "Balogun"),
    ("chain of 3", "How many cycles has the machine that did ticket 4490 run?", num(11067)),
    ("no tool", "Which animal does cashmere come from?", "goat"),
    ("not found", "Is ticket 4702 ready yet?"),
    ("not found", "Which machine did batch L-99 go through?"),
    ("Chinese", "我的洗衣單號是 4490，今天幾點可以拿？", clock(14, 25)),
)

# Waste collection

STREETS = {"Alder Road": "R12", "Kiln Lane": "R27", "Foundry Street": "R33"}
ROUNDS = {
    "R12": {"day": "Tuesday", "starts": "06:25", "truck": "T-408"},
    "R27": {"day": "Friday", "starts": "07:10", "truck": "T-655"},
    "R33": {"day": "Wednesday", "starts": "05:55", "truck": "T-731"},
}
TRUCKS = {
    "T-408": {"driver": "Colm Devaney", "payload_kg": 9350},
    "T-655": {"driver": "Agata Wrobel", "payload_kg": 11840},
    "T-731": {"driver": "Yusuf Karaca", "payload_kg": 7620},
}


def round_for_street(street: str) -> str:
    """Find the code of the bin collection round that covers a street.

    Args:
        street: The street name, without a house number.
    """
    return look_up(STREETS, street, "street")


def round_schedule(round_code: str) -> dict:
    """Show a collection round's weekday, start time and truck.

    Args:
        round_code: The round's code, for example R01.
    """
    return look_up(ROUNDS, round_code, "round")


def truck_record(fleet_number: str) -> dict:
    """Show a refuse truck's driver and maximum payload.

    Args:
        fleet_number: The truck's number, for example T-100.
    """
    return look_up(TRUCKS, fleet_number, "truck")


WASTE = jobs(
    [round_for_street, round_schedule, truck_record],
    ("single", "How much weight can truck T-655 carry?", num(11840)),
    ("parallel", "When do rounds R12 and R33 set off?", clock(6, 25), clock(5, 55)),
    (
        "chain of 2",
        "I live on Kiln Lane. What day are the bins done, and what time does the round start?",
        "Friday",
        clock(7, 10),
    ),
    ("chain of 3", "Who drives the bin truck on Alder Road? I'd like to thank them.", "Devaney"),
    ("chain of 3", "What's the payload of the truck that serves Foundry Street?", num(7620)),
    ("no tool", "Which gas does rotting food give off in landfill?", "methane"),
    ("no tool", "What's the main raw material used to make glass?", "sand|silica"),
    ("not found", "What day is bin day on Primrose Crescent?"),
    ("Chinese", "負責 R12 路線的垃圾車最多可以載幾公斤？", num(9350)),
    ("Chinese", "一公噸等於幾公斤？", num(1000) + "|[一1]千"),
)

# Winery

WINES = {
    "heron red": {"bottles_in_stock": 2764, "lot": "LT21"},
    "slate white": {"bottles_in_stock": 1193, "lot": "LT34"},
    "old wall": {"bottles_in_stock": 587, "lot": "LT48"},
}
LOTS = {
    "LT21": {"alcohol_percent": 13.7, "vineyard": "Larkhill"},
    "LT34": {"alcohol_percent": 11.8, "vineyard": "Stonecroft"},
    "LT48": {"alcohol_percent": 14.3, "vineyard": "Foxhollow"},
}
VINEYARDS = {
    "larkhill": "Planted in 1987; 6.4 hectares; grown by Elke Brandauer.",
    "stonecroft": "Planted in 2003; 9.1 hectares; grown by Mateo Irigoyen.",
    "foxhollow": "Planted in 1974; 3.8 hectares; grown by June Pemberton.",
}


def fetch_wine(label: str) -> dict:
    """Stock level and production lot of a wine, by the name on its label."""
    return WINES[label.strip().lower()]


def fetch_lot(lot: str) -> dict:
    """Alcohol content and source vineyard of a production lot."""
    return LOTS[lot.strip().upper()]


def describe_vineyard(name: str) -> str:
    """Planting year, area and grower of a vineyard."""
    return VINEYARDS[name.lower().removesuffix("vineyard").strip()]


WINERY = jobs(
    [fetch_wine, fetch_lot, describe_vineyard],
    ("single", "When was Stonecroft planted?", "2003"),
    (
        "parallel",
        "Stock check please: Heron Red, Slate White and Old Wall.",
        num(2764),
        num(1193),
        num(587),
    ),
    ("parallel", "How strong is lot LT48, and how big is Larkhill?", num(14.3), num(6.4)),
    ("chain of 2", "A customer is asking how much alcohol is in Slate White.", num(11.8)),
    ("chain of 3", "Who grew the grapes that went into Old Wall?", "Pemberton"),
    ("chain of 3", "What year was the vineyard behind Heron Red planted?", "1987"),
    ("no tool", "Which country is Rioja from?", "Spain|Spanish"),
    ("not found", "How many bottles of Copper Moon have we got?"),
    ("not found", "What's the alcohol content of lot LT90?"),
    ("Chinese", "Slate White 這款酒的葡萄園面積有幾公頃？", num(9.1)),
)

# Driving school

LEARNERS = {
    "Priya Nair": {"hoursDriven": 37, "nextLesson": "Monday 15:40", "instructor": "Gail Moxon"},
    "Leo Brandt": {"hoursDriven": 19, "nextLesson": "Friday 09:20", "instructor": "Femi Adisa"},
    "Zoe Carver": {"hoursDriven": 46, "nextLesson": "Sunday 13:10", "instructor": "Karl Ostby"},
}
INSTRUCTORS = {
    "Gail Moxon": {"phone": "555-0142", "hourlyRate": 43, "branch": "Northfield"},
    "Femi Adisa": {"phone": "555-0178", "hourlyRate": 52, "branch": "Riverside"},
    "Karl Ostby": {"phone": "555-0116", "hourlyRate": 47, "branch": "Westbury"},
}
BRANCHES = {
    "Northfield": "184 Tanyard Row",
    "Riverside": "62 Osier Walk",
    "Westbury": "309 Cobden Parade",
}


def learner_profile(name: str) -> dict:
    """Looks up a learner driver: hours driven, next lesson and instructor."""
    return look_up(LEARNERS, name, "learner")


def instructor_profile(name: str) -> dict:
    """Looks up a driving instructor: phone, hourly rate in pounds and branch."""
    return look_up(INSTRUCTORS, name, "instructor")


def branch_address(branch: str) -> str:
    """Looks up the street address of one of the school's branches."""
    return look_up(BRANCHES, branch, "branch")


DRIVING = jobs(
    [learner_profile, instructor_profile, branch_address],
    ("single", "This is Priya Nair. Remind me when my next lesson is?", clock(15, 40)),
    ("single", "Where's your Riverside branch?", "Osier"),
    ("parallel", "How many hours have Leo Brandt and Zoe Carver each driven?", num(19), num(46)),
    ("chain of 2", "I'm Leo Brandt and I'm running late. What's my instructor's number?", "0178"),
    ("chain of 2", "What's the address of the branch Gail Moxon works from?", "Tanyard"),
    ("chain of 3", "I need the address of the branch where Zoe Carver's instructor is.", "Cobden"),
    ("no tool", "Which side of the road do they drive on in Japan?", "left"),
    ("no tool", "What does ABS stand for on a car?", r"anti.?lock"),
    ("not found", "When is Martin Ashgrove's next lesson?"),
    ("Chinese", "Karl Ostby 教練一小時收費多少？", num(47)),
)

# Bookkeeping

INVOICES = {
    "INV-2207": {"total": 4386.25, "client_id": "C18"},
    "INV-2241": {"total": 912.75, "client_id": "C44"},
    "INV-2286": {"total": 15730, "client_id": "C63"},
}
CLIENTS = {
    "C18": {"name": "Brackwell Joinery", "credit_limit": 18500, "bookkeeper_id": "K3"},
    "C44": {"name": "Tansy Studios", "credit_limit": 6250, "bookkeeper_id": "K6"},
    "C63": {"name": "Norrland Tiles", "credit_limit": 42750, "bookkeeper_id": "K9"},
}
BOOKKEEPERS = {
    "K3": "Amara Sesay, asesay@example.com, 555-0127",
    "K6": "Bruno Falcone, bfalcone@example.com, 555-0163",
    "K9": "Wen Hartigan, whartigan@example.com, 555-0189",
}


def _row(table: dict, key: str, what: str):
    if key.strip().upper() not in table:
        raise KeyError(f"{what} {key} not found")
    return table[key.strip().upper()]


def invoices_get(invoice_id: str) -> dict:
    """Retrieve an invoice's total in dollars and its client ID. IDs look like INV-1000."""
    return _row(INVOICES, invoice_id, "invoice")


def clients_get(client_id: str) -> dict:
    """Retrieve a client's name, credit limit and assigned bookkeeper ID."""
    return _row(CLIENTS, client_id, "client")


def bookkeepers_contact(bookkeeper_id: str) -> str:
    """Retrieve a bookkeeper's name, email address and phone number."""
    return _row(BOOKKEEPERS, bookkeeper_id, "bookkeeper")


BOOKS = jobs(
    [invoices_get, clients_get, bookkeepers_contact],
    ("single", "What's the credit limit for client C63?", num(42750)),
    ("parallel", "Give me the totals on INV-2207 and INV-2241.", num(4386.25), num(912.75)),
    ("parallel", "I need phone numbers for bookkeepers K3 and K9.", "0127", "0189"),
    ("chain of 2", "What's the name of the company we billed on INV-2286?", "Norrland"),
    (
        "chain of 3",
        "What's the email of the bookkeeper who looks after the client on INV-2241?",
        r"bfalcone@example\.com",
    ),
    ("chain of 3", "Who does the books for the client on INV-2207? I need a name.", "Sesay"),
    ("no tool", "What does VAT stand for?", r"value.added.tax"),
    ("not found", "How much was invoice INV-2999 for?"),
    ("not found", "Can you get me the company name for client C80?"),
    ("Chinese", "發票 INV-2241 的客戶，信用額度是多少？", num(6250)),
)

# Car parks

PERMITS = {
    "P-3061": {"holder": "Nadia Rahimi", "bay": 214, "car_park": "Corn Exchange"},
    "P-3125": {"holder": "Glen Tolhurst", "bay": 87, "car_park": "Station West"},
}
CAR_PARKS = {
    "Corn Exchange": {"free_spaces": 143, "height_limit_m": 2.15, "tariff": "TB"},
    "Station West": {"free_spaces": 368, "height_limit_m": 1.95, "tariff": "TD"},
}
DAY_RATES = {"TB": 16.85, "TD": 12.45}


def check_permit(permit: str) -> dict:
    """Who holds a parking permit, and its bay and car park."""
    return look_up(PERMITS, permit, "permit")


def car_park_status(name: str) -> dict:
    """Free spaces, height limit and tariff code of a car park."""
    return look_up(CAR_PARKS, name, "car park")


def day_rate(tariff_code: str) -> float:
    """The all-day price in pounds under a tariff."""
    return look_up(DAY_RATES, tariff_code, "tariff")


PARKING = jobs(
    [check_permit, car_park_status, day_rate],
    ("single", "How many spaces are free at Station West right now?", num(368)),
    ("parallel", "Whose permits are P-3061 and P-3125?", "Rahimi", "Tolhurst"),
    ("chain of 2", "How much is it to park all day at Corn Exchange?", num(16.85)),
    ("chain of 2", "My permit is P-3061. What's the height limit at my car park?", num(2.15)),
    ("chain of 3", "What's the all-day price at the car park on permit P-3125?", num(12.45)),
    ("no tool", "Which country is the car maker Volvo from?", "Swed"),
    ("no tool", "What does SUV stand for?", r"sports?.utility"),
    ("not found", "Which bay goes with permit P-3900?"),
    ("Chinese", "停車證 P-3061 的車位是幾號？", num(214)),
    ("Chinese", "Corn Exchange 停車場現在還有幾個空位？", num(143)),
)

JOBS = [*STORAGE, *CLEANER, *WASTE, *WINERY, *DRIVING, *BOOKS, *PARKING]
