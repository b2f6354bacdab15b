"""Jobs for tuning the guidance."""

from jobs import jobs, look_up


def num(value: float) -> str:
    """A pattern for a number, with or without thousands separators and trailing zeros."""
    whole, _, fraction = str(value).partition(".")
    digits = f"{int(whole):,}".replace(",", r"[,\s]?")
    ending = rf"[.,]{fraction}0*" if fraction else ""
    return rf"(?<!\d){digits}{ending}(?!\d)"


def clock(hour: int, minute: int) -> str:
    """A pattern for a time of day, on the 12- or 24-hour clock."""
    return rf"(?<!\d)0?(?:{hour}|{hour % 12 or 12})\s*[:.：h點点時]\s*{minute:02}(?!\d)"


def phone(ending: str) -> str:
    return rf"555\W?{ending}"


# Car hire

RENTALS = {
    "R-40817": {"customer": "Imogen Falk", "plate": "KD-7731", "due_back": "16:40"},
    "R-40952": {"customer": "Tunde Okoro", "plate": "MB-2094", "due_back": "09:25"},
    "R-41106": {"customer": "Celia Marsh", "plate": "TW-5568", "due_back": "13:50"},
}
VEHICLES = {
    "KD-7731": {"model": "Skoda Octavia", "odometer_km": 48213, "home_branch": "Eastgate"},
    "MB-2094": {"model": "Kia Picanto", "odometer_km": 17659, "home_branch": "Millbrook"},
    "TW-5568": {"model": "Ford Transit", "odometer_km": 92384, "home_branch": "Kingsway"},
}
BRANCHES = {
    "Eastgate": {"manager": "Priya Dunmore", "phone": "555-0142", "closes": "18:45"},
    "Millbrook": {"manager": "Anders Quill", "phone": "555-0167", "closes": "17:20"},
    "Kingsway": {"manager": "Rosa Tennant", "phone": "555-0119", "closes": "20:10"},
}
DAILY_RATES = {"compact": 37.45, "estate": 58.85, "van": 83.65}


def get_rental(rental_id: str) -> dict:
    """Get a rental agreement: the customer, the vehicle's plate and the time it is due back.

    Args:
        rental_id: The agreement number, such as R-10000.
    """
    return look_up(RENTALS, rental_id, "rental")


def get_vehicle(plate: str) -> dict:
    """Get a vehicle's model, odometer reading and home branch.

    Args:
        plate: The number plate.
    """
    return look_up(VEHICLES, plate, "vehicle")


def get_branch(name: str) -> dict:
    """Get a branch's manager, phone number and closing time.

    Args:
        name: The name of the branch.
    """
    return look_up(BRANCHES, name.lower().replace("branch", ""), "branch")


def get_daily_rate(car_class: str) -> float:
    """Get the price per day, in euros, of a class of vehicle.

    Args:
        car_class: One of compact, estate or van.
    """
    return look_up(DAILY_RATES, car_class, "vehicle class")


CAR_HIRE = jobs(
    [get_rental, get_vehicle, get_branch, get_daily_rate],
    ("single", "How much do you charge a day for a van?", num(83.65)),
    ("single", "What time is rental R-40817 due back?", clock(16, 40)),
    (
        "parallel",
        "I need the odometer readings for KD-7731 and TW-5568, please.",
        num(48213),
        num(92384),
    ),
    ("chain of 2", "What model of car went out on rental R-40952?", "Picanto"),
    (
        "chain of 3",
        "Who manages the home branch of the vehicle on rental R-41106?",
        "Tennant",
    ),
    ("no tool", "What does SUV stand for?", r"sports?\W+utility"),
    ("not found", "Can you tell me whose name is on rental R-49930?"),
    ("not found", "When does your Foxhollow branch close?"),
    ("Chinese", "請問 Millbrook 分店幾點打烊？", clock(17, 20)),
    ("chain of 2", "What's the phone number of the branch that KD-7731 belongs to?", phone("0142")),
)

# Veterinary practice

PETS = {
    "biscuit": {"species": "dog", "weight_kg": 23.7, "owner_id": "C-318", "vet": "Halloran"},
    "mochi": {"species": "cat", "weight_kg": 4.35, "owner_id": "C-442", "vet": "Ibarra"},
    "juniper": {"species": "rabbit", "weight_kg": 1.86, "owner_id": "C-507", "vet": "Halloran"},
}
CLIENTS = {
    "C-318": {"name": "Walter Penhale", "phone": "555-0133", "plan": "Acorn"},
    "C-442": {"name": "Noor Castellan", "phone": "555-0178", "plan": "Birch"},
    "C-507": {"name": "Edith Varga", "phone": "555-0154", "plan": "Cedar"},
}
PLAN_FEES = {"acorn": 18.35, "birch": 27.95, "cedar": 41.15}
FREE_SLOTS = {"halloran": "Thursday at 14:35", "ibarra": "Friday at 10:50"}


def pet_record(pet_name: str) -> dict:
    """Return the species, latest weight, owner ID and usual vet of a registered pet."""
    if pet_name.strip().lower() not in PETS:
        raise ValueError(f"no pet registered under the name {pet_name}")
    return PETS[pet_name.strip().lower()]


def client_record(client_id: str) -> dict:
    """Return the name, phone number and care plan of a pet owner, by ID (e.g. C-100)."""
    if client_id.strip().upper() not in CLIENTS:
        raise ValueError(f"unknown client ID {client_id}")
    return CLIENTS[client_id.strip().upper()]


def care_plan_fee(plan: str) -> str:
    """Return the monthly fee of the care plan with this name."""
    key = plan.lower().replace("care", "").replace("plan", "").strip()
    if key not in PLAN_FEES:
        raise ValueError(f"unknown care plan {plan}")
    return f"${PLAN_FEES[key]} per month"


def next_free_slot(vet_surname: str) -> str:
    """Return a vet's next free appointment."""
    for surname, slot in FREE_SLOTS.items():
        if surname in vet_surname.lower():
            return slot
    raise ValueError(f"no vet named {vet_surname}")


VETS = jobs(
    [pet_record, client_record, care_plan_fee, next_free_slot],
    ("single", "When's the soonest I can get in to see Dr Ibarra?", clock(10, 50)),
    ("parallel", "How much did Biscuit and Juniper weigh last time?", num(23.7), num(1.86)),
    (
        "parallel",
        "What do the Acorn, Birch and Cedar plans each cost per month?",
        num(18.35),
        num(27.95),
        num(41.15),
    ),
    ("chain of 2", "Mochi is ready to go home. What number do I ring the owner on?", phone("0178")),
    ("chain of 3", "How much does Juniper's owner pay a month for their care plan?", num(41.15)),
    ("chain of 3", "What's the monthly fee on the plan that Biscuit's owner has?", num(18.35)),
    ("no tool", "My son wants to know what a baby kangaroo is called.", "joey"),
    ("not found", "Which vet usually sees our dog Waffles?"),
    ("Chinese", "我家的貓 Mochi 上次量體重是幾公斤？", num(4.35)),
    ("Chinese", "平常幫 Biscuit 看診的那位獸醫，最快什麼時候有空檔？", clock(14, 35)),
)

# Parcel courier

PARCELS = {
    "PX882140": {"status": "out for delivery", "eta": "15:25", "route": "N7"},
    "PX882377": {"status": "out for delivery", "eta": "11:40", "route": "S2"},
    "PX883091": {"status": "delayed", "eta": "19:05", "route": "W4"},
}
ROUTES = {
    "N7": {"driver": "Marek Oyelaran", "stops": 137, "depot_code": "ASH"},
    "S2": {"driver": "Lucy Brandreth", "stops": 94, "depot_code": "COL"},
    "W4": {"driver": "Hamid Stroud", "stops": 113, "depot_code": "FEN"},
}
DEPOTS = {
    "ASH": "Ashby depot, 62 Tanner Lane, tel. 555-0126",
    "COL": "Colwick depot, 209 Larkspur Road, tel. 555-0183",
    "FEN": "Fenton depot, 48 Gantry Street, tel. 555-0191",
}


def trackParcel(trackingNumber: str) -> dict:
    """Tracks a parcel. Gives its status, expected delivery time and delivery route.

    :param trackingNumber: the number on the label
    """
    return PARCELS[trackingNumber.strip().upper()]


def routeInfo(routeCode: str) -> dict:
    """Gives today's driver, number of stops and depot code for a delivery route.

    :param routeCode: a letter and a digit, like A1
    """
    return ROUTES[routeCode.strip().upper()]


def depotContact(depotCode: str) -> str:
    """Gives the address and phone number of a depot.

    :param depotCode: the three-letter depot code
    """
    return DEPOTS[depotCode.strip().upper()]


COURIER = jobs(
    [trackParcel, routeInfo, depotContact],
    ("single", "Any idea what time PX882140 will get here?", clock(15, 25)),
    (
        "parallel",
        "I'm waiting on two parcels, PX882377 and PX883091. When should each one arrive?",
        clock(11, 40),
        clock(19, 5),
    ),
    ("chain of 2", "Who's the driver bringing parcel PX882377?", "Brandreth"),
    (
        "chain of 3",
        "PX883091 is late and I'd like to phone the depot that handles it. What's their number?",
        phone("0191"),
    ),
    ("no tool", "How many ounces are there in a pound?", r"\b16\b|sixteen"),
    ("no tool", "I'm addressing an envelope. What's the capital of Australia?", "Canberra"),
    ("not found", "Where has my parcel got to? The tracking number is PX889965."),
    ("not found", "Who is driving route E9 today?"),
    ("Chinese", "N7 路線今天總共要停幾站？", num(137)),
    ("single", "What's the street address of depot COL?", "209 Larkspur"),
)

# Gym

MEMBERS = {
    "Dana Whitlock": {"member_no": 70418, "visits_this_year": 86, "booked_class": "Spin"},
    "Felix Amadi": {"member_no": 70953, "visits_this_year": 143, "booked_class": "Pilates"},
    "Greta Lund": {"member_no": 71276, "visits_this_year": 59, "booked_class": "Boxing"},
}
CLASSES = {
    "Spin": {"starts": "06:50", "studio": "Loft", "coach": "Tomas Reyle"},
    "Pilates": {"starts": "12:20", "studio": "Garden Room", "coach": "Bea Norcott"},
    "Boxing": {"starts": "19:35", "studio": "Basement", "coach": "Kofi Ashdown"},
}
COACH_EMAILS = {
    "Tomas Reyle": "tr.wheels@example.com",
    "Bea Norcott": "bea.core7@example.com",
    "Kofi Ashdown": "southpaw.k@example.com",
}
AMOUNTS_OWED = {"70418": 64.25, "70953": 112.75, "71276": 29.45}


def find_member(full_name: str) -> dict:
    """Find a gym member: membership number, visits this year and the class they have booked."""
    return look_up(MEMBERS, full_name, "member called")


def class_details(class_name: str) -> dict:
    """Start time, studio and coach of one of today's classes."""
    return look_up(CLASSES, class_name.lower().replace("class", ""), "class called")


def coach_email(full_name: str) -> str:
    """Email address of a coach."""
    return look_up(COACH_EMAILS, full_name, "coach called")


def amount_owed(member_no: int) -> float:
    """Unpaid fees, in dollars, for a membership number."""
    return look_up(AMOUNTS_OWED, str(member_no), "membership number")


GYM = jobs(
    [find_member, class_details, coach_email, amount_owed],
    ("single", "How many times has Felix Amadi been in this year?", num(143)),
    (
        "parallel",
        "What time does Boxing start today, and how much does member 70418 owe?",
        clock(19, 35),
        num(64.25),
    ),
    ("chain of 2", "Hi, it's Greta Lund. How much do I still owe you?", num(29.45)),
    (
        "chain of 2",
        "I'd like to email whoever teaches Spin. What's their address?",
        r"tr\.wheels@example\.com",
    ),
    (
        "chain of 3",
        "Felix Amadi wants to write to the coach of the class he booked. Can you get the email?",
        r"bea\.core7@example\.com",
    ),
    ("no tool", "What does BMI stand for?", r"body\W+mass\W+index"),
    ("not found", "What time is Zumba on today?"),
    ("Chinese", "會員 Dana Whitlock 預約的那堂課幾點開始？", clock(6, 50)),
    ("Chinese", "請問一公里等於幾公尺？", num(1000) + "|一千"),
    ("parallel", "Who's teaching Spin and Pilates today?", "Reyle", "Norcott"),
)

# Personnel office

EMPLOYEES = {
    "olivia trask": {"employee_id": "E2041", "title": "Analyst", "department": "Finance"},
    "ravi menon": {"employee_id": "E2388", "title": "Designer", "department": "Marketing"},
    "hanna voss": {"employee_id": "E2715", "title": "Paralegal", "department": "Legal"},
}
LEAVE_HOURS = {"E2041": 93.5, "E2388": 126.5, "E2715": 47.5}
DEPARTMENTS = {
    "finance": {"head_id": "E1106", "headcount": 34, "cost_centre": 6182},
    "marketing": {"head_id": "E1253", "headcount": 47, "cost_centre": 7439},
    "legal": {"head_id": "E1479", "headcount": 19, "cost_centre": 5827},
}
DESKS = {
    "E1106": "Miriam Askew, 555-0108",
    "E1253": "Jonah Pellerin, 555-0161",
    "E1479": "Sunita Garrow, 555-0147",
    "E2041": "Olivia Trask, 555-0114",
    "E2388": "Ravi Menon, 555-0172",
    "E2715": "Hanna Voss, 555-0196",
}


def _hr_row(table: dict, key: str, what: str):
    if key not in table:
        raise KeyError(f"{what} not found: {key}")
    return table[key]


def hr_search_employee(name: str) -> dict:
    """Search the staff list by full name. Returns employee ID, job title and department."""
    return _hr_row(EMPLOYEES, name.strip().lower(), "employee")


def hr_leave_balance(employee_id: str) -> dict:
    """Returns the paid leave that an employee has left.

    Args:
        employee_id: Staff ID, in the form E0000.
    """
    return {"hours_left": _hr_row(LEAVE_HOURS, employee_id.strip().upper(), "leave account")}


def hr_department(department: str) -> dict:
    """Returns a department's headcount, its cost centre and the employee ID of its head."""
    key = department.lower().replace("department", "").strip()
    return _hr_row(DEPARTMENTS, key, "department")


def hr_desk_phone(employee_id: str) -> str:
    """Returns an employee's name and desk phone number.

    Args:
        employee_id: Staff ID, in the form E0000.
    """
    return _hr_row(DESKS, employee_id.strip().upper(), "employee ID")


PERSONNEL = jobs(
    [hr_search_employee, hr_leave_balance, hr_department, hr_desk_phone],
    ("single", "I'm filling in an expense form. What's the cost centre for Legal?", num(5827)),
    ("parallel", "How many people work in Finance, and how many in Marketing?", num(34), num(47)),
    ("chain of 2", "How many hours of leave has Ravi Menon got left?", num(126.5)),
    ("chain of 3", "What's the name of the head of Hanna Voss's department?", "Garrow"),
    (
        "chain of 3",
        "I need to call the person who runs the department Olivia Trask is in. Got a number?",
        phone("0108"),
    ),
    ("no tool", "How many days are there in a leap year?", num(366)),
    ("no tool", "What do the letters CEO stand for?", r"chief\W+executive\W+officer"),
    ("not found", "Which department does Gordon Sayle work in?"),
    ("not found", "Could you check the leave balance for employee E9034?"),
    ("Chinese", "幫我查一下 Olivia Trask 還剩幾個小時的特休。", num(93.5)),
)

# Hotel

BOOKINGS = {
    "HB7Q2": {"guest": "Leonard Achebe", "room": 412, "nights": 3, "total_usd": 1187},
    "HC3M8": {"guest": "Yuki Sandoval", "room": 228, "nights": 2, "total_usd": 463},
    "HD9T5": {"guest": "Petra Lindqvist", "room": 605, "nights": 5, "total_usd": 2749},
}
ROOMS = {
    "412": {"type": "double", "floor_area_m2": 31.5, "housekeeper": "Alma Ferreira"},
    "228": {"type": "twin", "floor_area_m2": 24.8, "housekeeper": "Denis Korrow"},
    "605": {"type": "suite", "floor_area_m2": 67.3, "housekeeper": "Ines Maddock"},
}
SHIFTS = {
    "Alma Ferreira": "07:15 to 15:45",
    "Denis Korrow": "09:10 to 17:40",
    "Ines Maddock": "06:25 to 14:55",
}
FACILITIES = {"pool": "06:35 to 21:15", "spa": "10:20 to 19:50", "restaurant": "17:45 to 22:25"}


def fetch_booking(confirmation_code: str) -> dict:
    """Fetch a hotel booking (guest, room number, nights, total price)."""
    return look_up(BOOKINGS, confirmation_code, "booking with the code")


def describe_room(number: int) -> dict:
    """Describe a room: its type, its size and the housekeeper who looks after it."""
    return look_up(ROOMS, str(number), "room")


def shift_today(staff_name: str) -> str:
    """The hours that a member of staff works today, given their full name."""
    return look_up(SHIFTS, staff_name, "shift today for")


def opening_hours(facility: str) -> str:
    """The opening hours of a hotel facility, for example "pool" or "restaurant"."""
    for known, hours in FACILITIES.items():
        if known in facility.lower():
            return hours
    raise ValueError(f"The hotel has no facility called {facility!r}")


HOTEL = jobs(
    [fetch_booking, describe_room, shift_today, opening_hours],
    ("single", "My confirmation code is HD9T5. What does the stay come to in total?", num(2749)),
    (
        "parallel",
        "How late is the pool open? And when does the spa open in the morning?",
        clock(21, 15),
        clock(10, 20),
    ),
    ("chain of 2", "How big is the room we've been given on booking HC3M8?", num(24.8)),
    (
        "chain of 3",
        "The guest on booking HB7Q2 wants a word with their room's housekeeper. "
        "What time does that person finish today?",
        clock(15, 45),
    ),
    ("no tool", "A guest is flying on to Tokyo. What currency do they use in Japan?", r"\byen\b"),
    ("not found", "Which room am I in? The booking code is HZ4K1."),
    ("Chinese", "我的訂房代碼是 HB7Q2，請問總共多少錢？", num(1187)),
    ("Chinese", "訂房代碼 HD9T5 那間房的房務員，今天幾點下班？", clock(14, 55)),
    ("single", "What time does the restaurant open this evening?", clock(17, 45)),
    ("chain of 3", "When does the housekeeper for booking HC3M8's room start work?", clock(9, 10)),
)

# Print works

PRINT_ORDERS = {
    5512: {"item": "wedding invitations", "copies": 185, "paper_sku": "LIN-300", "ready": "11:35"},
    5547: {"item": "flyers", "copies": 7250, "paper_sku": "GLS-130", "ready": "16:10"},
    5580: {"item": "menus", "copies": 340, "paper_sku": "KRF-250", "ready": "13:25"},
}
PAPERS = {
    "LIN-300": {"sheets_in_stock": 1465, "supplier": "Thornfield"},
    "GLS-130": {"sheets_in_stock": 28730, "supplier": "Paperhaus"},
    "KRF-250": {"sheets_in_stock": 3918, "supplier": "Oakmill"},
}
SUPPLIERS = {
    "thornfield": "rep=Agnes Bellweather; phone=555-0137; lead_time_days=17",
    "paperhaus": "rep=Milo Strand; phone=555-0159; lead_time_days=6",
    "oakmill": "rep=Carys Dunleavy; phone=555-0188; lead_time_days=23",
}


def order(order_no: int) -> dict:
    """Print order by number: item, copies, paper SKU, and the time it will be ready today."""
    if int(order_no) not in PRINT_ORDERS:
        raise ValueError(f"order {order_no} does not exist")
    return PRINT_ORDERS[int(order_no)]


def paper_stock(sku: str) -> dict:
    """Sheets in stock and supplier for a paper SKU."""
    if sku.strip().upper() not in PAPERS:
        raise KeyError(sku)
    return PAPERS[sku.strip().upper()]


def supplier_card(name: str) -> str:
    """Sales rep, phone number and lead time of a paper supplier."""
    if name.strip().lower() not in SUPPLIERS:
        raise ValueError(f"{name}: no such supplier")
    return SUPPLIERS[name.strip().lower()]


PRINT_WORKS = jobs(
    [order, paper_stock, supplier_card],
    ("single", "When can I pick up order 5547?", clock(16, 10)),
    (
        "parallel",
        "Stock check please: how many sheets do we have of LIN-300, GLS-130 and KRF-250?",
        num(1465),
        num(28730),
        num(3918),
    ),
    (
        "parallel",
        "How many copies is order 5512 for? Also, who's our rep at Paperhaus?",
        num(185),
        "Strand",
    ),
    ("chain of 2", "How many sheets have we got left of the paper for order 5580?", num(3918)),
    ("chain of 2", "If I reorder LIN-300, how many days does its supplier take?", num(17)),
    (
        "chain of 3",
        "Who's the sales rep at the company that supplies the paper for order 5580?",
        "Dunleavy",
    ),
    ("no tool", "What colour do you get if you mix blue and yellow paint?", "green"),
    ("no tool", "Who invented the movable-type printing press in Europe?", "Gutenberg"),
    ("not found", "Is order 5999 going to be ready today?"),
    ("Chinese", "訂單 5547 用的那種紙，庫存還有幾張？", num(28730)),
)

JOBS = [*CAR_HIRE, *VETS, *COURIER, *GYM, *PERSONNEL, *HOTEL, *PRINT_WORKS]
