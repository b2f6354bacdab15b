"""The jobs that score the embedded model. Tune on none of them: move them to `tuning` first."""

from typing import Literal

from jobs import jobs, look_up
from toolturn import ToolError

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


JOBS = [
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
