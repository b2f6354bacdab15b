"""Jobs for tuning the guidance."""

from typing import Literal

from jobs import jobs, look_up
from toolturn import ToolError

# A library and a fleet of vans.


def find_member(name: str) -> dict:
    """Find a library member by full name."""
    members = {"Ada Byrne": "M-5521", "Tom Okafor": "M-8830", "林美玲": "M-2417"}
    return {"member_id": look_up(members, name, "member named")}


def get_loan(member_id: str) -> dict:
    """Get a member's current loan and unpaid fines."""
    loans = {"M-5521": ("B-904", 7.25), "M-8830": ("B-117", 13.5), "M-2417": ("B-362", 46)}
    book, fines = look_up(loans, member_id, "member")
    return {"book_id": book, "fines": fines}


def get_book(book_id: str) -> dict:
    """Get a book's title and shelf."""
    books = {
        "B-904": ("Salt Harbour", "K12"),
        "B-117": ("The Ninth Orchard", "D47"),
        "B-362": ("Paper Comets", "R83"),
    }
    title, shelf = look_up(books, book_id, "book")
    return {"title": title, "shelf": shelf}


def opening_hours(branch: Literal["north", "central", "riverside"]) -> str:
    """Get today's opening hours of a library branch."""
    return {"north": "9:15-17:45", "central": "8:20-21:10", "riverside": "10:35-16:25"}[branch]


def find_driver(name: str) -> dict:
    """Find a driver, and the van that they drive."""
    vans = {"Marta": "VN-71", "Idris": "VN-38", "志明": "VN-56"}
    return {"name": name, "van_id": look_up(vans, name, "driver")}


def van_status(van_id: str) -> dict:
    """Get a van's mileage and its depot's code."""
    vans = {"VN-71": (48211, "DP4"), "VN-38": (90577, "DP9"), "VN-56": (13964, "DP2")}
    mileage, depot = look_up(vans, van_id, "van")
    return {"mileage_km": mileage, "depot_code": depot}


def depot_details(depot_code: str) -> dict:
    """Get a depot's manager and phone number."""
    depots = {
        "DP4": ("Quill", "555-0142"),
        "DP9": ("Varga", "555-0177"),
        "DP2": ("Oyelaran", "555-0119"),
    }
    manager, phone = look_up(depots, depot_code, "depot")
    return {"manager": manager, "phone": phone}


JOBS = jobs(
    [find_member, get_loan, get_book, opening_hours],
    ("single", "When does the riverside branch close today?", "16:25|4:25"),
    ("parallel", "Which shelves are books B-904 and B-362 on?", "K12", "R83"),
    ("chain of 2", "How much does Ada Byrne owe in fines?", r"7\.25"),
    ("chain of 3", "What is the title of the book that Tom Okafor has borrowed?", "Ninth Orchard"),
    ("chain of 3", "Ada Byrne is returning her book. Which shelf does it go on?", "K12"),
    ("no tool", "What is the capital of Canada?", "Ottawa"),
    ("no tool", "Who wrote Pride and Prejudice?", "Austen"),
    ("not found", "Does member M-0001 owe any fines?"),
    ("not found", "What does Zed Nobody owe?"),
    ("Chinese", "林美玲欠多少罰款？", "46"),
    ("Chinese", "B-117 這本書放在哪個書架？", "D47"),
) + jobs(
    [van_status, depot_details, find_driver],
    (
        "parallel",
        "Give me the mileage of VN-71 and the phone number of depot DP9.",
        "48,?211",
        "0177",
    ),
    ("chain of 2", "How far has Idris's van been driven?", "90,?577"),
    ("chain of 2", "Who manages the depot of van VN-56?", "Oyelaran"),
    ("chain of 3", "I need the phone number of the depot where Marta's van is kept.", "0142"),
    ("no tool", "How many days are there in a leap year?", "366"),
    ("no tool", "Translate 'good morning' into Spanish.", "buenos d"),
    ("not found", "What is the mileage of van VN-99?"),
    ("Chinese", "志明的貨車跑了多少公里？", "13,?964"),
    ("Chinese", "日本的首都是哪裡？", "東京"),
)


# An office, a vet and a hotel.


def find_employee(name: str) -> dict:
    """Look up an employee by name.

    Args:
        name: The employee's full name.
    """
    staff = {"Priya Nair": "E7314", "Jonas Weber": "E2958", "Lucy Tran": "E6072", "陳志豪": "E4486"}
    return {"employee_id": look_up(staff, name, "employee named")}


def employee_record(employee_id: str) -> dict:
    """Get an employee's remaining leave and team.

    Args:
        employee_id: The employee's id.
    """
    records = {
        "E7314": (17, "T-81"),
        "E2958": (23, "T-35"),
        "E6072": (11, "T-64"),
        "E4486": (19, "T-35"),
    }
    days, team = look_up(records, employee_id, "employee")
    return {"leave_days_left": days, "team_id": team}


def team_info(team_id: str) -> dict:
    """Get a team's lead and budget.

    Args:
        team_id: The team's id.
    """
    teams = {"T-81": ("Halvorsen", 73400), "T-35": ("Mbeki", 58900), "T-64": ("Castellano", 26150)}
    lead, budget = look_up(teams, team_id, "team")
    return {"lead": lead, "budget_usd": budget}


def room_capacity(room: Literal["atlas", "birch", "cedar"]) -> dict:
    """Get how many people a meeting room seats."""
    return {"seats": {"atlas": 14, "birch": 37, "cedar": 62}[room]}


def search_pet(pet_name: str) -> dict:
    """Search the clinic's patients by the pet's name."""
    pets = {"Biscuit": "P-3307", "Nimbus": "P-9142", "Pepper": "P-5865", "小黑": "P-7720"}
    return {"name": pet_name, "patient_id": look_up(pets, pet_name, "pet named")}


def last_visit(patient_id: str) -> dict:
    """Get a patient's last visit: its weight, and the prescription written."""
    visits = {
        "P-3307": (12.8, "RX-418"),
        "P-9142": (4.35, "RX-793"),
        "P-5865": (27.6, "RX-256"),
        "P-7720": (8.45, "RX-631"),
    }
    weight, prescription = look_up(visits, patient_id, "patient")
    return {"weight_kg": weight, "prescription_id": prescription}


def get_prescription(prescription_id: str) -> dict:
    """Get the drug and dose of a prescription."""
    drugs = {
        "RX-418": ("Velotrin", 35),
        "RX-793": ("Cardexa", 15),
        "RX-256": ("Omnifen", 120),
        "RX-631": ("Luzapam", 45),
    }
    drug, dose = look_up(drugs, prescription_id, "prescription")
    return {"drug": drug, "dose_mg": dose}


def service_price(service: Literal["vaccination", "dental", "grooming"]) -> str:
    """Get the price of one of the clinic's services."""
    return {"vaccination": "$67", "dental": "$284", "grooming": "$53"}[service]


def get_invoice(invoice_number: str) -> dict:
    """Return the total of an invoice."""
    totals = {"INV-2081": 912.4, "INV-5546": 378.9, "INV-7713": 645.75}
    return {"total_eur": look_up(totals, invoice_number, "invoice")}


def get_booking(reference: str) -> dict:
    """Return the room and invoice number of a booking."""
    bookings = {"QX7L2": (418, "INV-2081"), "HB9T4": (736, "INV-5546"), "ZK3M8": (529, "INV-7713")}
    room, invoice = look_up(bookings, reference, "booking")
    return {"room": room, "invoice_number": invoice}


def find_guest(surname: str) -> dict:
    """Return the booking reference of a guest."""
    guests = {"Lindqvist": "QX7L2", "Adeyemi": "HB9T4", "Moreau": "ZK3M8"}
    return {"reference": look_up(guests, surname, "guest")}


def exchange_rate(currency: str) -> dict:
    """Return the hotel's rate for one euro, given a three-letter currency code."""
    return {"rate": look_up({"USD": 1.137, "JPY": 171.6, "GBP": 0.862}, currency, "currency")}


JOBS += (
    jobs(
        [find_employee, employee_record, team_info, room_capacity],
        ("single", "How many people fit in the birch room?", "37"),
        ("single", "Who leads team T-64?", "Castellano"),
        ("parallel", "How many seats do atlas and cedar have?", "14", "62"),
        ("parallel", "Tell me the budgets of teams T-81 and T-35.", "73,?400", "58,?900"),
        ("chain of 2", "How many days of leave does Priya Nair have left?", "17"),
        ("chain of 2", "What is the budget of the team that employee E6072 is in?", "26,?150"),
        ("chain of 3", "Who is the lead of Jonas Weber's team?", "Mbeki"),
        ("chain of 3", "What budget does Priya Nair's team have?", "73,?400"),
        ("no tool", "What is the chemical symbol for gold?", r"\bAu\b"),
        ("no tool", "Which planet is the largest in the solar system?", "Jupiter"),
        ("not found", "How much leave does employee E9999 have?"),
        ("not found", "Which team is Bartholomew Finch in?"),
        ("Chinese", "陳志豪還剩幾天假？", "19"),
        ("Chinese", "T-81 團隊的主管是誰？", "Halvorsen"),
    )
    + jobs(
        [search_pet, last_visit, get_prescription, service_price],
        ("single", "What do you charge for a dental treatment?", "284"),
        ("single", "Which drug is prescription RX-793 for?", "Cardexa"),
        ("parallel", "What do vaccination and grooming cost?", "67", "53"),
        ("parallel", "What did patients P-3307 and P-5865 weigh last time?", r"12\.8", r"27\.6"),
        ("chain of 2", "How heavy was Nimbus at the last visit?", r"4\.35"),
        ("chain of 2", "Which drug was patient P-5865 prescribed?", "Omnifen"),
        ("chain of 3", "What medicine is Biscuit on?", "Velotrin"),
        ("chain of 3", "What dose was prescribed for my dog Pepper?", "120"),
        ("no tool", "How many legs does a spider have?", r"\b8\b|eight"),
        ("no tool", "Who painted the Mona Lisa?", "Leonardo|Vinci"),
        ("not found", "What is the dose on prescription RX-000?"),
        ("not found", "How much did my cat Waffles weigh?"),
        ("Chinese", "小黑上次看診時體重是多少？", r"8\.45"),
        ("Chinese", "請問打疫苗要多少錢？", "67"),
    )
    + jobs(
        [get_invoice, get_booking, find_guest, exchange_rate],
        ("single", "What is the total of invoice INV-5546?", r"378\.9"),
        ("single", "What rate do you give for Japanese yen?", r"171\.6"),
        ("parallel", "Which rooms are bookings QX7L2 and ZK3M8 in?", "418", "529"),
        ("parallel", "I need the GBP rate, and the total of INV-7713.", r"0\.862", r"645\.75"),
        ("chain of 2", "Which room is Ms Adeyemi staying in?", "736"),
        ("chain of 2", "How much is the bill for booking QX7L2?", r"912\.4"),
        ("chain of 3", "How much does Mr Moreau have to pay?", r"645\.75"),
        ("chain of 3", "What is the invoice total for the guest Lindqvist?", r"912\.4"),
        ("no tool", "What is 12 times 12?", "144"),
        ("no tool", "What language is spoken in Brazil?", "Portuguese"),
        ("not found", "Has invoice INV-0000 got anything left to pay?"),
        ("not found", "Which room is Mr Zabriskie in?"),
        ("Chinese", "訂房代號 HB9T4 是幾號房？", "736"),
        ("Chinese", "發票 INV-2081 和 INV-7713 的金額各是多少？", r"912\.4", r"645\.75"),
    )
)


# A build service.


def latest_build(project: str) -> dict:
    """Get the most recent build of a project, given the project's slug."""
    builds = {
        "billing-api": (7314, "failed"),
        "mobile-app": (7352, "passed"),
        "docs-site": (7298, "failed"),
    }
    number, status = look_up(builds, project, "project")
    return {"build_number": number, "status": status}


def get_build(build_number: int) -> dict:
    """Return who started a build, its branch, and how many tests it ran."""
    builds = {
        7314: ("kpetrov", "fix/vat-rounding", 1846),
        7352: ("amensah", "feature/dark-mode", 623),
        7298: ("ywen", "chore/broken-links", 94),
        7105: ("amensah", "hotfix/login-loop", 587),
    }
    if build_number not in builds:
        raise LookupError(f"404: build {build_number} not found")
    user, branch, tests = builds[build_number]
    return {"started_by": user, "branch": branch, "tests_run": tests}


def user_profile(username: str) -> dict:
    """Look up a developer's name, email address and team."""
    users = {
        "kpetrov": ("Katya Petrov", "katya.p@brindle.example", "Ledger"),
        "amensah": ("Abena Mensah", "abena.m@brindle.example", "Kestrel"),
        "ywen": ("Yolanda Wen", "yolanda@brindle.example", "Inkwell"),
    }
    name, email, team = look_up(users, username, "user")
    return {"name": name, "email": email, "team": team}


def deployed_version(environment: Literal["dev", "staging", "production"]) -> str:
    """Show which release is running in an environment."""
    return {"dev": "v4.21.0", "staging": "v4.19.3", "production": "v4.17.8"}[environment]


# A gym.


def next_class_booking(email: str) -> str:
    """Find the next class that a gym customer has booked."""
    bookings = {
        "noor@mailbox.example": "Booked into class spin-express",
        "felix.b@mailbox.example": "Booked into class power-yoga",
        "shufen@mailbox.example": "Booked into class boxing-basics",
    }
    if email.strip().lower() not in bookings:
        raise ToolError(f"No account is registered under {email}.")
    return bookings[email.strip().lower()]


def class_info(slug: str) -> dict:
    """Get the start time, studio and instructor of a class, such as 'morning-pilates'."""
    classes = {
        "spin-express": ("18:35", "Juniper", 41),
        "power-yoga": ("07:25", "Larkspur", 58),
        "boxing-basics": ("19:50", "Foundry", 63),
        "morning-pilates": ("08:40", "Willow", 58),
    }
    starts, studio, instructor = look_up(classes, slug.strip().replace(" ", "-"), "class")
    return {"starts_at": starts, "studio": studio, "instructor_id": instructor}


def get_instructor(instructor_id: int) -> dict:
    """Fetch an instructor's name and hourly rate for private sessions."""
    instructors = {
        41: ("Dario Falcone", 67.5),
        58: ("Meera Lindqvist", 82.0),
        63: ("Joss Adeyemi", 74.0),
    }
    if instructor_id not in instructors:
        raise ValueError(f"unknown instructor id: {instructor_id}")
    name, rate = instructors[instructor_id]
    return {"name": name, "private_rate_usd": rate}


def current_occupancy(area: Literal["pool", "weights", "sauna"]) -> int:
    """Count the people who are in an area of the gym right now."""
    return {"pool": 23, "weights": 47, "sauna": 6}[area]


# A vineyard.


def get_barrel(barrel_code: str) -> dict:
    """Get the volume of wine in a barrel and the harvest lot it came from."""
    barrels = {
        "BRL-208": (217, "LOT-24C"),
        "BRL-351": (193, "LOT-23F"),
        "BRL-477": (284, "LOT-24K"),
    }
    litres, lot = look_up(barrels, barrel_code, "barrel")
    return {"litres": litres, "lot_code": lot}


def harvest_lot(lot_code: str) -> dict:
    """Get a harvest lot's weight, its sugar level and the plot where it was picked."""
    lots = {
        "LOT-24C": (3480, 23.6, "east-terrace"),
        "LOT-23F": (2915, 21.9, "mill-field"),
        "LOT-24K": (5127, 24.8, "chapel-slope"),
    }
    code = lot_code.strip().upper()
    if code not in lots:
        raise KeyError(lot_code)
    weight, brix, plot = lots[code]
    return {"weight_kg": weight, "sugar_brix": brix, "plot": plot}


def describe_plot(plot: str) -> str:
    """Describe a vineyard plot: grape variety, planting year and area."""
    plots = {
        "east-terrace": "Mondeuse, planted in 1987, 2.35 ha",
        "mill-field": "Savagnin, planted in 2004, 1.65 ha",
        "chapel-slope": "Trousseau, planted in 1973, 3.85 ha",
    }
    return look_up(plots, plot.strip().replace(" ", "-"), "plot called")


def barrels_due_for_topping() -> list[str]:
    """List the barrels that need topping up this week."""
    return ["BRL-351", "BRL-477"]


JOBS += [
    *jobs(
        [latest_build, get_build, user_profile, deployed_version],
        ("single", "Which release is on staging at the moment?", r"4\.19\.3"),
        ("single", "What branch was build 7105 run on?", "login.loop"),
        ("parallel", "Which teams are the users kpetrov and ywen on?", "Ledger", "Inkwell"),
        ("chain of 2", "How many tests ran in the latest billing-api build?", "1[, ]?846"),
        ("chain of 2", "I need the email of whoever started build 7105.", r"abena\.m@brindle"),
        (
            "chain of 3",
            "The last docs-site build failed. What's the full name of the person who started it?",
            "Yolanda Wen",
        ),
        ("no tool", "What does the acronym SQL stand for?", "Structured Query Language"),
        ("no tool", "How many seconds are there in 15 minutes?", "900"),
        ("not found", "Who started build 9921?"),
        ("not found", "Did the latest build of photo-uploader pass?"),
        ("Chinese", "正式環境現在跑的是哪個版本？", r"4\.17\.8"),
        ("Chinese", "mobile-app 最新一次建置跑了幾個測試？", "623"),
    ),
    *jobs(
        [class_info, current_occupancy, get_instructor, next_class_booking],
        ("single", "How many people are in the pool right now?", "23|twenty.three"),
        (
            "parallel",
            "What time do power-yoga and boxing-basics start?",
            "7[:.]25",
            "(19|7)[:.]50",
        ),
        (
            "parallel",
            "How busy is the weights area, and which studio is spin-express in?",
            "47|forty.seven",
            "Juniper",
        ),
        ("chain of 2", "When does my next class start? I'm noor@mailbox.example.", "(18|6)[:.]35"),
        (
            "chain of 3",
            "My email is felix.b@mailbox.example. What's the name of my next class's instructor?",
            "Meera|Lindqvist",
        ),
        (
            "chain of 3",
            "How much is a private hour with whoever teaches noor@mailbox.example's next class?",
            r"67[.,]5",
        ),
        ("no tool", "What does BMI stand for?", "body.mass.index"),
        ("no tool", "Which planet is closest to the Sun?", "Mercury"),
        ("not found", "Can you check which class greta.h@mailbox.example has booked?"),
        (
            "Chinese",
            "我的信箱是 shufen@mailbox.example，請問我下一堂課的教練叫什麼名字？",
            "Joss|Adeyemi",
        ),
        ("Chinese", "一個半小時等於幾分鐘？", "90|九十"),
    ),
    *jobs(
        [describe_plot, barrels_due_for_topping, get_barrel, harvest_lot],
        ("single", "Which barrels need topping up this week?", "351", "477"),
        ("single", "What did harvest lot LOT-24K weigh?", r"5[, ]?127|5\.127"),
        ("parallel", "How much wine is in BRL-208, and how much in BRL-477?", "217", "284"),
        (
            "parallel",
            "Compare the sugar levels of LOT-24C and LOT-23F for me, with the figures.",
            r"23[.,]6",
            r"21[.,]9",
        ),
        ("chain of 2", "What was the sugar level of the harvest in barrel BRL-477?", r"24[.,]8"),
        ("chain of 2", "How big is the plot that LOT-23F was picked from?", r"1[.,]65"),
        ("chain of 3", "Which grape variety is in barrel BRL-208?", "Mondeuse"),
        ("chain of 3", "What year were the vines behind the wine in BRL-351 planted?", "2004"),
        ("no tool", "Which country is Bordeaux in?", "France"),
        ("not found", "How many litres are left in barrel BRL-902?"),
        ("not found", "Where was LOT-19Z picked?"),
        ("Chinese", "BRL-351 這個酒桶裡還有幾公升的酒？", "193"),
    ),
]


# A university.


def student_record(student_number: int) -> dict:
    """Get a student's earned credits and the username of their thesis supervisor."""
    students = {
        204817: (138, "rhalloran"),
        209356: (96, "tnakagawa"),
        211042: (167, "obassey"),
    }
    if student_number not in students:
        raise ToolError(f"Student {student_number} is not on the register.")
    credits, supervisor = students[student_number]
    return {"credits_earned": credits, "supervisor": supervisor}


def get_course(course_code: str) -> dict:
    """Get a course's title, its free seats and its lecturer's username."""
    courses = {
        "GEO214": ("Coastal Landforms", 17, "obassey"),
        "STA305": ("Survey Sampling", 34, "rhalloran"),
        "LIN120": ("Sounds of Speech", 52, "tnakagawa"),
    }
    title, seats, lecturer = look_up(courses, course_code.replace(" ", ""), "course")
    return {"title": title, "free_seats": seats, "lecturer": lecturer}


def lecturer_profile(username: str) -> dict:
    """Return a lecturer's full name, drop-in time and department code."""
    lecturers = {
        "rhalloran": ("Roisin Halloran", "Tuesday 14:20", "D-MST"),
        "tnakagawa": ("Tomoe Nakagawa", "Friday 10:45", "D-LNG"),
        "obassey": ("Obinna Bassey", "Monday 15:55", "D-ERT"),
    }
    name, drop_in, department = look_up(lecturers, username, "lecturer with the username")
    return {"name": name, "drop_in": drop_in, "department_code": department}


def department_address(department_code: str) -> str:
    """Give the building and street address of a department."""
    addresses = {
        "D-MST": "Thackeray Building, 19 Pound Lane",
        "D-LNG": "Ellwood House, 72 Abbey Walk",
        "D-ERT": "Garrick Hall, 36 Quarry Road",
    }
    code = department_code.strip().upper()
    if code not in addresses:
        raise ValueError(f"Unrecognised department code {department_code!r}")
    return addresses[code]


# An electricity supplier.


def find_supply_account(email: str) -> dict:
    """Find a customer's electricity account by email address."""
    accounts = {
        "h.dunmore@post.example": ("AC-60418", 142.87, 883014),
        "priya.k@post.example": ("AC-71925", 58.36, 883672),
        "chiahao@post.example": ("AC-39507", 211.49, 884259),
    }
    address = email.strip().lower()
    if address not in accounts:
        raise LookupError(f"0 accounts matched email={email}")
    account, balance, meter = accounts[address]
    return {"account": account, "balance_due": balance, "meter_number": meter}


def meter_details(meter_number: int) -> dict:
    """Get the latest reading of a meter and the tariff that it is on."""
    meters = {
        883014: (27563, "green-fixed"),
        883672: (9408, "night-saver"),
        884259: (41736, "flex-standard"),
    }
    if meter_number not in meters:
        raise ToolError(f"Meter {meter_number} does not exist.")
    reading, tariff = meters[meter_number]
    return {"latest_reading_kwh": reading, "tariff": tariff}


def tariff_prices(tariff: str) -> dict:
    """Get the unit price and exit fee of a tariff, by slug (e.g. 'flex-standard')."""
    tariffs = {
        "green-fixed": (28.4, 115),
        "night-saver": (19.7, 65),
        "flex-standard": (31.2, 45),
    }
    price, fee = look_up(tariffs, tariff.strip().replace(" ", "-"), "tariff")
    return {"cents_per_kwh": price, "exit_fee_usd": fee}


def planned_outages(district: Literal["hillcrest", "old-town", "lakeside"]) -> list[dict]:
    """List tomorrow's planned power cuts in a district."""
    outages = {
        "hillcrest": [("Fenner Street", "09:10", "11:40")],
        "old-town": [("Cooper Row", "13:25", "15:05"), ("Tansy Lane", "16:15", "17:35")],
        "lakeside": [("Heron Drive", "06:50", "08:20")],
    }
    return [{"street": s, "from": start, "until": end} for s, start, end in outages[district]]


# A museum.


def search_collection(title: str) -> list[dict]:
    """Search the museum's collection for artworks by title."""
    works = {
        "Girl with a Lantern": "OBJ-4471",
        "Low Tide at Dusk": "OBJ-1938",
        "The Copper Kettle": "OBJ-7026",
        "秋江獨釣": "OBJ-5583",
    }
    wanted = title.strip(" 《》'\"").lower()
    hits = [{"object_id": i, "title": t} for t, i in works.items() if wanted in t.lower()]
    if not hits:
        raise ToolError(f"Nothing in the collection matches {title!r}.")
    return hits


def get_artwork(object_id: str) -> dict:
    """Get an artwork's artist, year, insured value and gallery number."""
    works = {
        "OBJ-4471": ("Ilse Vandermolen", 1893, 385000, 12),
        "OBJ-1938": ("Corin Ashgrove", 1926, 142500, 27),
        "OBJ-7026": ("Benedetta Sorrel", 1768, 910000, 8),
        "OBJ-5583": ("沈若嵐", 1847, 268000, 31),
    }
    artist, year, value, gallery = look_up(works, object_id, "object")
    return {"artist": artist, "year": year, "insured_usd": value, "gallery_number": gallery}


def gallery_guide(gallery_number: int) -> str:
    """Say which wing a gallery is in, and when its next guided tour starts."""
    galleries = {
        8: "Pemberton Wing. Next guided tour: 11:35.",
        12: "Aldous Wing. Next guided tour: 14:10.",
        27: "Marchetti Wing. Next guided tour: 15:45.",
        31: "Okada Wing. Next guided tour: 13:20.",
    }
    if gallery_number not in galleries:
        raise IndexError("gallery number out of range")
    return galleries[gallery_number]


# A podcast host.


def newest_episode(show_slug: str) -> dict:
    """Get the id and title of a podcast's newest episode."""
    shows = {
        "deep-roots": ("ep_8f3k", "What Moss Remembers"),
        "night-shift": ("ep_2m9x", "The Bakers of Harrow Street"),
        "small-change": ("ep_5q7d", "Pocket Money Economics"),
    }
    slug = show_slug.strip().lower().replace(" ", "-")
    if slug not in shows:
        raise RuntimeError(f"GET /shows/{slug} returned 404 Not Found")
    episode, title = shows[slug]
    return {"episode_id": episode, "title": title}


def episode_stats(episode_id: str) -> dict:
    """Get an episode's download count, its length and its guest's handle."""
    episodes = {
        "ep_8f3k": (18274, 43, "fernwatcher"),
        "ep_2m9x": (6951, 56, "crumb_and_co"),
        "ep_5q7d": (32608, 38, "ledgerlou"),
        "ep_1c4v": (12439, 49, "crumb_and_co"),
    }
    downloads, minutes, guest = look_up(episodes, episode_id, "episode")
    return {"downloads": downloads, "length_minutes": minutes, "guest_handle": guest}


def guest_contact(handle: str) -> str:
    """Return a podcast guest's real name and email address."""
    guests = {
        "fernwatcher": "Annika Thorsby <annika@thorsby.example>",
        "crumb_and_co": "Mateo Quiroga <mateo.q@ovenside.example>",
        "ledgerlou": "Louisa Achterberg <la@pennywise.example>",
    }
    return look_up(guests, handle.strip().lstrip("@"), "guest")


def top_countries(show_slug: str) -> list[str]:
    """List the three countries where a podcast has the most listeners, largest first."""
    countries = {
        "deep-roots": ["Finland", "Chile", "Ireland"],
        "night-shift": ["Portugal", "Kenya", "Norway"],
        "small-change": ["Singapore", "Ghana", "Denmark"],
    }
    return look_up(countries, show_slug.strip().replace(" ", "-"), "show")


def storage_used() -> str:
    """Report how much audio storage this hosting account is using."""
    return "63.8 GB of 250 GB"


JOBS += [
    *jobs(
        [get_course, student_record, department_address, lecturer_profile],
        ("single", "Are there any seats left on STA305? How many?", "34|thirty.four"),
        ("single", "How many credits has student 211042 earned so far?", "167"),
        (
            "parallel",
            "What are the titles of GEO214 and LIN120?",
            "Coastal Landforms",
            "Sounds of Speech",
        ),
        ("chain of 2", "What time is the drop-in with the GEO214 lecturer?", "(15|3)[:.]55"),
        ("chain of 2", "What's the full name of student 209356's supervisor?", "Tomoe"),
        (
            "chain of 3",
            "I'm student 204817. Which building is my supervisor's department in?",
            "Thackeray",
        ),
        (
            "chain of 3",
            "I have to post a form to the LIN120 lecturer's department. What's the address?",
            "72,? Abbey Walk",
        ),
        ("no tool", "What is the square root of 169?", "13|thirteen"),
        ("no tool", "What does GPA stand for?", "grade.point.average"),
        ("not found", "Who teaches CHE499?"),
        ("not found", "Please check the credit total for student 300555."),
        ("Chinese", "LIN120 這門課還剩幾個名額？", "52|五十二"),
        ("Chinese", "我的學號是 204817，我的指導教授幾點開放學生諮詢？", "(14|2) ?[:：.點時] ?20"),
    ),
    *jobs(
        [find_supply_account, meter_details, tariff_prices, planned_outages],
        ("single", "Which streets in Old Town lose power tomorrow?", "Cooper", "Tansy"),
        ("single", "How much do I owe? My account is under priya.k@post.example.", r"58[.,]36"),
        (
            "parallel",
            "What's the price per kWh on green-fixed and on night-saver?",
            r"28[.,]4|0\.284",
            r"19[.,]7|0\.197",
        ),
        (
            "parallel",
            "Get me the latest reading of meter 884259, and when tomorrow's Hillcrest outage ends.",
            "41[, ]?736",
            "11[:.]40",
        ),
        ("chain of 2", "What's the latest meter reading for h.dunmore@post.example?", "27[, ]?563"),
        (
            "chain of 3",
            "I'm thinking of switching supplier. What's my exit fee? I'm h.dunmore@post.example.",
            "115",
        ),
        (
            "chain of 3",
            "How much does the customer chiahao@post.example pay per kWh?",
            r"31[.,]2|0\.312",
        ),
        ("no tool", "How many watts are in a kilowatt?", "1[, ]?000|thousand"),
        ("no tool", "What's the German word for 'water'?", "Wasser"),
        ("not found", "What's the balance on the account for w.ostrander@post.example?"),
        ("not found", "Which tariff is meter 770123 on?"),
        ("Chinese", "電表 883672 最新的讀數是多少？", "9[, ]?408"),
        ("Chinese", "一打雞蛋有幾顆？", "12|十二"),
    ),
    *jobs(
        [gallery_guide, search_collection, get_artwork],
        ("single", "When is the next guided tour in gallery 27?", "(15|3)[:.]45"),
        (
            "parallel",
            "What are OBJ-4471 and OBJ-1938 each insured for?",
            "385[, ]?(000|k)",
            r"142[, ]?500|142\.5 ?k",
        ),
        ("parallel", "Which wings are galleries 8 and 31 in?", "Pemberton", "Okada"),
        ("chain of 2", "Who painted 'The Copper Kettle' in your collection?", "Sorrel"),
        ("chain of 2", "Which wing of the museum is OBJ-1938 displayed in?", "Marchetti"),
        ("chain of 3", "I'd like to see 'Girl with a Lantern'. Which wing is it in?", "Aldous"),
        (
            "chain of 3",
            "What time is the next tour of the gallery where 'Low Tide at Dusk' hangs?",
            "(15|3)[:.]45",
        ),
        ("no tool", "What colour do you get by mixing blue and yellow paint?", "green"),
        ("not found", "Which gallery is 'The Glass Shepherd' in?"),
        ("Chinese", "館藏的《秋江獨釣》是誰畫的？", "沈若[嵐岚]"),
        (
            "Chinese",
            "展出《秋江獨釣》的那間展廳，下一場導覽是幾點？",
            "(13|1) ?[:：.點時] ?20|一點二十",
        ),
    ),
    *jobs(
        [episode_stats, top_countries, newest_episode, storage_used, guest_contact],
        ("single", "How much of our audio storage have we used?", r"63[.,]8"),
        ("single", "Which country listens to night-shift the most?", "Portugal"),
        (
            "parallel",
            "I need the download counts for ep_1c4v and ep_5q7d.",
            "12[, ]?439",
            "32[, ]?608",
        ),
        (
            "parallel",
            "What's the newest deep-roots episode called, and what's small-change's top country?",
            "What Moss Remembers",
            "Singapore",
        ),
        ("chain of 2", "How many downloads does the newest night-shift episode have?", "6[, ]?951"),
        ("chain of 2", "What's the real name of the guest on episode ep_1c4v?", "Quiroga"),
        (
            "chain of 3",
            "I want to thank the guest on the latest deep-roots episode. What's their email?",
            r"annika@thorsby\.example",
        ),
        ("no tool", "Which is the largest ocean on Earth?", "Pacific"),
        ("no tool", "What's the past tense of the verb 'to speak'?", "spoke"),
        ("not found", "What's the title of the newest episode of garden-gossip?"),
        ("not found", "How long is episode ep_9z0a?"),
        ("Chinese", "small-change 這個節目最新一集有多少次下載？", "32[, ]?608"),
    ),
]


# A ferry company.


def get_ferry_booking(reference: str) -> dict:
    """Get a ferry booking by its reference."""
    bookings = {
        "FB-20931": ("Noor Haddad", "SL408", 186.4),
        "FB-77415": ("Callum Reid", "SL152", 73.85),
        "FB-36082": ("Yu-Ting Kao", "SL690", 249),
    }
    passenger, sailing, paid = look_up(bookings, reference, "booking")
    return {"passenger": passenger, "sailing_id": sailing, "paid_eur": paid}


def get_sailing(sailing_id: str) -> dict:
    """Get the departure time, vessel and free car spaces of a sailing."""
    sailings = {
        "SL408": ("07:35", "Grey Petrel", 27),
        "SL152": ("14:50", "Isle Runner", 64),
        "SL690": ("19:25", "Northern Tern", 38),
    }
    departs, vessel, spaces = look_up(sailings, sailing_id, "sailing")
    return {"departs": departs, "vessel": vessel, "free_car_spaces": spaces}


def vessel_info(name: str) -> dict:
    """Get a vessel's captain, passenger capacity and year of construction."""
    vessels = {
        "grey petrel": ("Ingrid Solvang", 1240, 2009),
        "isle runner": ("Paulo Tavares", 415, 2017),
        "northern tern": ("Moira Drummond", 1865, 1998),
    }
    key = name.strip().lower().removeprefix("the ")
    if key not in vessels:
        raise LookupError(f"Unknown vessel: {name}")
    captain, capacity, built = vessels[key]
    return {"captain": captain, "max_passengers": capacity, "built": built}


def vehicle_fare(vehicle: Literal["bicycle", "motorcycle", "car", "camper"]) -> str:
    """Return the one-way fare for taking a vehicle on board."""
    fares = {"bicycle": 6.75, "motorcycle": 23.45, "car": 58.95, "camper": 112.65}
    return f"EUR {fares[vehicle]:.2f}"


FERRY = jobs(
    [get_ferry_booking, get_sailing, vessel_info, vehicle_fare],
    ("single", "How much is it to take my motorcycle across, one way?", r"23[.,]45"),
    ("single", "What year was the Isle Runner built?", "2017"),
    ("parallel", "How many car spaces are left on SL408 and on SL152?", r"\b27\b", r"\b64\b"),
    (
        "parallel",
        "What's the one-way fare for a camper, and when does sailing SL690 leave?",
        r"112[.,]65",
        r"19[:.h]?25|7[:.]25",
    ),
    (
        "chain of 2",
        "My booking is FB-77415. What time does my ferry leave?",
        r"14[:.h]?50|2[:.]50",
    ),
    ("chain of 2", "Who is the captain of the ship doing sailing SL690?", "Drummond"),
    (
        "chain of 3",
        "I'm travelling on booking FB-20931. How many passengers can my ship carry?",
        r"1[,.\s]?240",
    ),
    ("chain of 3", "Who's the captain of the ferry for booking FB-77415?", "Tavares"),
    ("no tool", "On a ship, is starboard the left or the right side?", r"\bright\b"),
    ("no tool", "How many minutes are there in two and a half hours?", "150"),
    ("not found", "Can you check how much I paid for booking FB-51760?"),
    ("not found", "Who is the captain of the Silver Gannet?"),
    ("Chinese", "我的訂位代號是 FB-36082，請問那班船還剩幾個汽車車位？", "38|三十八"),
)


# Repairs in a block of flats.


def find_tenant(email: str) -> dict:
    """Look up a tenant's apartment number and monthly rent by email address."""
    tenants = {
        "r.castellano@example.com": ("Rosa Castellano", 304, 1475),
        "devpatel@example.org": ("Dev Patel", 512, 1930),
        "shufen.wu@example.net": ("Shu-Fen Wu", 207, 1285),
    }
    name, apartment, rent = look_up(tenants, email, "tenant with the email")
    return {"name": name, "apartment": apartment, "monthly_rent": rent}


def list_open_repairs(apartment: int) -> list[dict]:
    """List the open repair tickets for an apartment."""
    repairs = {
        304: [(8841, "Leaking kitchen tap")],
        512: [(8907, "Bedroom radiator stays cold"), (8923, "Cracked balcony window")],
        207: [(8765, "Bathroom fan is noisy")],
        118: [(8952, "Dishwasher will not drain")],
    }
    if apartment not in repairs:
        raise ValueError(f"apartment {apartment} does not exist")
    return [{"ticket": ticket, "issue": issue} for ticket, issue in repairs[apartment]]


def ticket_details(ticket: int) -> dict:
    """Get the contractor, visit time and cost estimate for a repair ticket."""
    tickets = {
        8841: ("Brightwell Plumbing", "Tuesday 10:40", 135),
        8907: ("Kestrel Heating", "Thursday 15:20", 268),
        8923: ("Lomax Glazing", "Friday 08:45", 492),
        8765: ("Ferris Electrical", "Monday 11:10", 174),
        8952: ("Brightwell Plumbing", "Wednesday 13:55", 219),
    }
    if ticket not in tickets:
        raise ToolError(f"404: ticket #{ticket} not found")
    contractor, visit, estimate = tickets[ticket]
    return {"contractor": contractor, "visit": visit, "estimate_usd": estimate}


def contractor_phone(company: str) -> str:
    """Return a contractor's phone number."""
    phones = {
        "Brightwell Plumbing": "202-555-0163",
        "Kestrel Heating": "202-555-0128",
        "Lomax Glazing": "202-555-0191",
        "Ferris Electrical": "202-555-0154",
    }
    return look_up(phones, company, "contractor called")


FLATS = jobs(
    [ticket_details, find_tenant, contractor_phone, list_open_repairs],
    ("single", "What's the monthly rent for devpatel@example.org?", r"1[,.\s]?930"),
    ("single", "What needs fixing in apartment 118?", "dishwasher"),
    (
        "parallel",
        "I need phone numbers for Kestrel Heating and Lomax Glazing.",
        "0128",
        "0191",
    ),
    ("parallel", "What are the estimates on tickets 8841, 8907 and 8952?", "135", "268", "219"),
    ("chain of 2", "What number do I call to reach the contractor on ticket 8765?", "0154"),
    (
        "chain of 2",
        "What time is someone coming about the cracked window in apartment 512?",
        r"8[:.h]?45",
    ),
    (
        "chain of 3",
        "Hi, my email is r.castellano@example.com. Which company is doing my repair?",
        "Brightwell",
    ),
    ("chain of 3", "Get me the phone number of whoever is doing the repair in apt 118.", "0163"),
    ("no tool", "What does the abbreviation DIY stand for?", r"do\W+it\W+yourself"),
    ("no tool", "What's the French word for window?", "fen[êe]tre"),
    ("not found", "When is the visit for repair ticket 9310?"),
    ("Chinese", "請問 Ferris Electrical 的電話是幾號？", "0154"),
    (
        "Chinese",
        "房客 shufen.wu@example.net 報修的那個項目，估價是多少錢？",
        "174|一百七十四",
    ),
)


# A recipe site.

RECIPES = {
    "smoky-lentil-stew": ("Smoky Lentil Stew", "hearthandpan", 55, 438),
    "lemon-ricotta-pancakes": ("Lemon Ricotta Pancakes", "bea_bakes", 25, 517),
    "miso-glazed-salmon": ("Miso Glazed Salmon", "kenji88", 35, 362),
    "three-cup-chicken": ("Three Cup Chicken (三杯雞)", "auntie_mei", 42, 586),
}


def search_recipes(query: str) -> list[str]:
    """Search recipes by title and return the slugs of the matches."""
    words = set(query.lower().replace("-", " ").split()) - {"recipe", "recipes", "the"}
    slugs = [
        slug
        for slug, (title, *_) in RECIPES.items()
        if words and all(word in title.lower() for word in words)
    ]
    if not slugs:
        raise ToolError(f"No recipes matched {query!r}")
    return slugs


def get_recipe(slug: str) -> dict:
    """Fetch a recipe's author, cooking time and calories per serving."""
    title, author, minutes, calories = look_up(RECIPES, slug, "recipe with the slug")
    return {"title": title, "author": author, "minutes": minutes, "kcal_per_serving": calories}


def cook_profile(username: str) -> dict:
    """Fetch a user's public profile, including their city and follower count."""
    users = {
        "hearthandpan": ("Leeds", 8342),
        "bea_bakes": ("Trieste", 15709),
        "kenji88": ("Sapporo", 2976),
        "auntie_mei": ("Tainan", 31458),
    }
    key = username.strip().lower().removeprefix("@")
    if key not in users:
        raise KeyError(username)
    city, followers = users[key]
    return {"username": key, "city": city, "followers": followers}


COOKING = jobs(
    [search_recipes, get_recipe, cook_profile],
    ("single", "how many followers does bea_bakes have?", r"15[,.\s]?709"),
    ("parallel", "Which cities are the users kenji88 and hearthandpan in?", "Sapporo", "Leeds"),
    (
        "chain of 2",
        "How many followers does the author of the recipe smoky-lentil-stew have?",
        r"8[,.\s]?342",
    ),
    ("chain of 2", "There's a salmon recipe on the site. How many calories per serving?", "362"),
    ("chain of 3", "Which city does the person who posted the pancake recipe live in?", "Trieste"),
    ("no tool", "How many grams are in a quarter of a kilo?", "250"),
    ("no tool", "Which fruit is guacamole mostly made of?", "avocado"),
    ("not found", "How many followers has the user tartine_tom got?"),
    ("not found", "How long does the site's beef wellington recipe take to cook?"),
    ("Chinese", "網站上那道三杯雞的食譜，一份的熱量是多少？", "586|五百八十六"),
    ("Chinese", "一打雞蛋有幾顆？", "12|十二"),
)


# An amateur football league.


def player_stats(player: str) -> str:
    """Get a player's team and their goals this season, by full name."""
    players = {
        "Femi Adeyemi": ("Millbrook Rovers", 17),
        "Lucas Brandt": ("Eastgate Athletic", 13),
        "Sofia Marchetti": ("Harlow Wanderers", 22),
        "陳冠宇": ("Eastgate Athletic", 19),
    }
    team, goals = look_up(players, player, "registered player")
    return f"{player} plays for {team} and has scored {goals} goals this season."


def team_standing(team: str) -> dict:
    """Get a team's league position and points."""
    table = {
        "Harlow Wanderers": (1, 53),
        "Millbrook Rovers": (4, 41),
        "Eastgate Athletic": (7, 29),
    }
    position, points = look_up(table, team, "team")
    return {"position": position, "points": points}


def next_match(team: str) -> dict:
    """Get the opponent, kick-off time and ground of a team's next match."""
    fixtures = {
        "millbrook rovers": ("Thornbury Town", "Saturday 15:45", "Tanner's Field"),
        "eastgate athletic": ("Oakhill United", "Sunday 11:20", "Canal Park"),
        "harlow wanderers": ("Redcliff Albion", "Friday 19:40", "Beacon Meadow"),
    }
    key = team.strip().lower()
    if key not in fixtures:
        raise RuntimeError(f"Could not load fixtures: {team!r} is not in this league")
    opponent, kickoff, ground = fixtures[key]
    return {"opponent": opponent, "kickoff": kickoff, "ground": ground}


def ground_address(ground: str) -> str:
    """Get the street address of a football ground."""
    addresses = {
        "Tanner's Field": "82 Coldharbour Lane",
        "Canal Park": "316 Wharfside Road",
        "Beacon Meadow": "47 Larkspur Avenue",
    }
    return look_up(addresses, ground.replace("\u2019", "'"), "ground")


LEAGUE = jobs(
    [team_standing, next_match, ground_address, player_stats],
    ("single", "Who are Harlow Wanderers playing next?", "Redcliff"),
    ("single", "What's the address of Canal Park?", "316", "Wharfside"),
    (
        "parallel",
        "How many goals have Femi Adeyemi and Sofia Marchetti each scored this season?",
        r"\b17\b|seventeen",
        r"\b22\b|twenty.two",
    ),
    (
        "parallel",
        "How many points do Millbrook Rovers have, and what time is their next kick-off?",
        r"\b41\b",
        r"15[:.h]?45|3[:.]45",
    ),
    ("chain of 2", "How many points has Lucas Brandt's team got?", r"\b29\b"),
    (
        "chain of 3",
        "I want to watch Sofia Marchetti's next game. What's the address of the ground?",
        "Larkspur",
    ),
    (
        "chain of 3",
        "I'm driving Femi Adeyemi to his next match. What street address should I head for?",
        "Coldharbour",
    ),
    ("no tool", "Which country won the 2018 men's football World Cup?", "France"),
    ("not found", "When do Pinewood Rangers play next?"),
    ("not found", "How many goals has Danny Whitlock scored in our league this season?"),
    ("Chinese", "陳冠宇這個球季進了幾球？", "19|十九"),
    ("Chinese", "Harlow Wanderers 目前的積分是多少？", "53|五十三"),
)

JOBS += FERRY + FLATS + COOKING + LEAGUE
