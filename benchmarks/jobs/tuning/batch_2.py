"""Jobs for tuning the guidance."""

from typing import Literal

from jobs import jobs, look_up
from toolturn import ToolError

# A conference.


def search_speakers(name: str) -> list[dict]:
    """Search the conference's speakers by name."""
    speakers = [
        {"name": "Helena Brandt", "email": "hb@fernlabs.example"},
        {"name": "Kwame Asante", "email": "kasante2@orbit.example"},
        {"name": "Rosa Quintero", "email": "rq.dev@pampa.example"},
        {"name": "周雅婷", "email": "tina.chou@lumen.example"},
    ]
    found = [speaker for speaker in speakers if name.strip().lower() in speaker["name"].lower()]
    if not found:
        raise ToolError(f"0 speakers matched '{name}'")
    return found


def get_talk(speaker_email: str) -> dict:
    """Return the talk given by the speaker with this email address."""
    talks = {
        "hb@fernlabs.example": ("Taming Slow Queries", "14:35", "juniper-hall"),
        "kasante2@orbit.example": ("Maps Without Servers", "09:50", "the-loft"),
        "rq.dev@pampa.example": ("Fonts for Tiny Screens", "16:10", "canal-studio"),
        "tina.chou@lumen.example": ("Quiet Alerts", "11:25", "canal-studio"),
    }
    title, start, room = look_up(talks, speaker_email, "talk registered to")
    return {"title": title, "starts_at": start, "room": room}


def room_info(slug: str) -> dict:
    """Return the number of seats and the Wi-Fi password of a room."""
    rooms = {
        "juniper-hall": {"seats": 385, "wifi_password": "mossgate61"},
        "the-loft": {"seats": 74, "wifi_password": "tinkettle29"},
        "canal-studio": {"seats": 142, "wifi_password": "bluereed83"},
    }
    return look_up(rooms, slug.strip().replace(" ", "-"), "room")


def ticket_price(tier: Literal["student", "standard", "supporter"]) -> str:
    """Return the current price of a conference ticket."""
    return {"student": "EUR 87", "standard": "EUR 329", "supporter": "EUR 1140"}[tier]


# An insurer.


def list_claims(policy_number: str) -> list[int]:
    """List the numbers of the open claims on an insurance policy."""
    claims = {"HP-204817": [70312], "HP-559023": [70468], "MC-318846": [71095]}
    return look_up(claims, policy_number, "policy")


def fetch_claim(claim_number: int) -> dict:
    """Fetch a claim's cause, approved payout and assigned adjuster."""
    claims = {
        70312: {"cause": "burst pipe", "payout_usd": 4865, "adjuster": "dmoreau"},
        70468: {"cause": "hail", "payout_usd": 12730, "adjuster": "sgill4"},
        71095: {"cause": "vandalism", "payout_usd": 918, "adjuster": "pnovak"},
        71240: {"cause": "lightning", "payout_usd": 2307, "adjuster": "sgill4"},
    }
    if claim_number not in claims:
        raise LookupError(f"Claim {claim_number} does not exist")
    return claims[claim_number]


def adjuster_contact(username: str) -> str:
    """Get an adjuster's full name and phone extension."""
    adjusters = {
        "dmoreau": "Delphine Moreau, ext. 6423",
        "sgill4": "Simran Gill, ext. 3958",
        "pnovak": "Pavel Novak, ext. 8176",
    }
    return look_up(adjusters, username, "adjuster with username")


def policy_terms(policy_number: str) -> dict:
    """Get a policy's annual premium and deductible."""
    terms = {"HP-204817": (1386, 650), "HP-559023": (2094, 875), "MC-318846": (763, 425)}
    if (number := policy_number.strip().upper()) not in terms:
        raise ValueError(f"unknown policy number: {policy_number}")
    premium, deductible = terms[number]
    return {"annual_premium_usd": premium, "deductible_usd": deductible}


# An online game.


def player_profile(username: str) -> dict:
    """Look up a player's level and guild."""
    players = {
        "frostmoth": {"level": 67, "guild_id": 412},
        "pixel_nan": {"level": 38, "guild_id": 958},
        "oakley99": {"level": 83, "guild_id": 207},
    }
    if (key := username.strip().lower()) not in players:
        raise RuntimeError(f"404 Not Found: /players/{username}")
    return {"username": key, **players[key]}


def guild_summary(guild_id: int) -> dict:
    """Look up a guild's name, member count and home server."""
    guilds = {
        412: {"name": "Ashen Lanterns", "members": 146, "server": "eu-thornwall"},
        958: {"name": "Turnip Knights", "members": 59, "server": "na-duskmere"},
        207: {"name": "Velvet Anvil", "members": 231, "server": "asia-highfen"},
    }
    return guilds[guild_id]


def server_status(server: str) -> str:
    """Report how many players are online on a game server and when it next restarts."""
    servers = {
        "eu-thornwall": "5728 players online; next restart at 04:40",
        "na-duskmere": "3164 players online; next restart at 22:15",
        "asia-highfen": "8491 players online; next restart at 02:55",
    }
    return look_up(servers, server, "server called")


def auction_price(item: str) -> int:
    """Get the lowest auction house price of an item, in gold."""
    prices = {"moonsteel ingot": 1475, "ember cloak": 8260, "troll salve": 93}
    if (key := item.strip().lower()) not in prices:
        raise ToolError(f"'{item}' isn't in the item catalogue.")
    return prices[key]


# A water testing laboratory.


def latest_sample(site: str) -> str:
    """Return the barcode of the latest water sample taken at a named site."""
    samples = {
        "Miller Creek": "WS24A0931",
        "Heron Pond": "WS24C1177",
        "Alder Spring": "WS24B0458",
        "青草湖": "WS24D2206",
    }
    return look_up(samples, site, "sampling site")


def sample_results(barcode: str) -> dict:
    """Return a sample's measurements and the instrument that analysed it."""
    results = {
        "WS24A0931": (6.83, 14.7, "ic_bench_2"),
        "WS24C1177": (8.14, 3.9, "ic_bench_5"),
        "WS24B0458": (7.46, 21.6, "field_kit_1"),
        "WS24D2206": (7.92, 5.3, "ic_bench_2"),
    }
    if (key := barcode.strip().upper()) not in results:
        raise ToolError(f"Barcode {barcode} was never checked in.")
    ph, nitrate, instrument = results[key]
    return {"measurements": {"ph": ph, "nitrate_mg_per_l": nitrate}, "instrument": instrument}


def calibration_record(instrument: str) -> dict:
    """Return who last calibrated an instrument, and the certificate number."""
    records = {
        "ic_bench_2": {"calibrated_by": "Ines Falkner", "certificate": 55817},
        "ic_bench_5": {"calibrated_by": "Yusuf Demirel", "certificate": 60294},
        "field_kit_1": {"calibrated_by": "Greta Lindqvist", "certificate": 48736},
    }
    return look_up(records, instrument, "calibration record for")


def number(digits: str) -> str:
    """A pattern for this number alone, with or without a thousands separator."""
    if "." in digits:
        body = digits.replace(".", "[.,]") + "0*"
    elif len(digits) > 3:
        body = rf"{digits[:-3]}[,.\s]?{digits[-3:]}"
    else:
        body = digits
    return rf"(?<!\d){body}(?!\d)"


CONFERENCE = jobs(
    [search_speakers, get_talk, room_info, ticket_price],
    ("single", "How much is a student ticket?", number("87")),
    ("single", "What's the wifi password in juniper-hall?", "mossgate61"),
    (
        "parallel",
        "What do the standard and supporter tickets cost?",
        number("329"),
        number("1140"),
    ),
    (
        "parallel",
        "Can you get me the email addresses of Helena Brandt and Rosa Quintero?",
        "hb@fernlabs",
        r"rq\.dev@pampa",
    ),
    ("chain of 2", "What time does Helena Brandt's talk start?", "(14|2)[:.h]35"),
    ("chain of 2", "What is Kwame Asante's talk called?", "Maps Without Servers"),
    ("chain of 3", "How many seats are in the room where Rosa Quintero speaks?", number("142")),
    (
        "chain of 3",
        "Kwame Asante needs the Wi-Fi password for the room he's presenting in. What is it?",
        "tinkettle29",
    ),
    ("no tool", "What does Q&A stand for?", r"questions?\W+(and\W+)?answer"),
    ("no tool", "How many minutes is an hour and a half?", "90|ninety"),
    ("not found", "When is Bernard Tully giving his talk?"),
    ("Chinese", "學生票一張多少錢？", number("87")),
    ("Chinese", "周雅婷的演講幾點開始？", r"(11|十一)\s*[:：.點点時时]\s*(25|二十五)"),
)

INSURER = jobs(
    [policy_terms, list_claims, fetch_claim, adjuster_contact],
    ("single", "What's the deductible on policy HP-559023?", number("875")),
    ("single", "What caused the damage in claim 71240?", "lightning"),
    (
        "parallel",
        "I need the approved payouts for claims 70312 and 71095.",
        number("4865"),
        number("918"),
    ),
    (
        "parallel",
        "Tell me the annual premium for MC-318846, and also the extension of adjuster dmoreau.",
        number("763"),
        number("6423"),
    ),
    (
        "chain of 2",
        "How much are we paying out on the open claim on policy HP-559023?",
        number("12730"),
    ),
    ("chain of 2", "What extension do I call to reach the adjuster on claim 71095?", "8176"),
    (
        "chain of 3",
        "Policy HP-204817 has a claim open. What's the full name of the adjuster handling it?",
        "Delphine",
    ),
    ("no tool", "What's 15% of 200?", number("30")),
    ("not found", "What payout was approved for claim 79981?"),
    ("not found", "Please check the annual premium on policy HP-771302."),
    ("Chinese", "保單 HP-204817 的年繳保費是多少？", number("1386")),
    ("Chinese", "我想聯絡保單 MC-318846 那件未結理賠案的理賠專員，他的分機是幾號？", "8176"),
)

GAME = jobs(
    [auction_price, server_status, player_profile, guild_summary],
    ("single", "how much does an ember cloak go for at the auction house?", number("8260")),
    ("single", "When's the next restart on na-duskmere?", "(22|10)[:.h]15"),
    ("parallel", "What levels are frostmoth and oakley99?", number("67"), number("83")),
    ("chain of 2", "What's the name of the guild pixel_nan is in?", "Turnip Knights"),
    (
        "chain of 3",
        "How many people are online right now on the home server of oakley99's guild?",
        number("8491"),
    ),
    ("chain of 3", "When does the server that frostmoth's guild plays on restart?", "4[:.h]40"),
    ("no tool", "Someone in chat typed AFK. What does that mean?", "away from (the |my )?keyboard"),
    ("no tool", "Which chess piece moves in an L shape?", "knight"),
    ("not found", "What level is the player grimbadger?"),
    ("not found", "Price check on a glacier halberd, please."),
    ("Chinese", "玩家 frostmoth 的公會有幾個成員？", number("146")),
    ("Chinese", "太陽系裡最大的行星是哪一顆？", "木星"),
)

LABORATORY = jobs(
    [latest_sample, sample_results, calibration_record],
    ("single", "What was the pH of sample WS24C1177?", number("8.14")),
    (
        "parallel",
        "Compare the nitrate levels of samples WS24A0931 and WS24B0458.",
        number("14.7"),
        number("21.6"),
    ),
    (
        "parallel",
        "Who last calibrated ic_bench_2, and who did field_kit_1?",
        "Falkner",
        "Lindqvist",
    ),
    ("chain of 2", "How much nitrate was in the latest sample from Heron Pond?", number("3.9")),
    (
        "chain of 2",
        "I need the calibration certificate number for the instrument used on sample WS24B0458.",
        number("48736"),
    ),
    (
        "chain of 3",
        "Who calibrated the instrument that analysed the most recent Heron Pond sample?",
        "Demirel",
    ),
    (
        "chain of 3",
        "The auditor is asking about our latest Miller Creek sample. What's the calibration "
        "certificate number of the instrument it was run on?",
        number("55817"),
    ),
    ("no tool", "Which element has the chemical symbol Pb?", r"\blead\b"),
    ("no tool", "How many millilitres are in two litres?", number("2000") + "|two thousand"),
    ("not found", "Can you pull up the results for sample WS24F7750?"),
    ("not found", "What's the pH of the latest sample from Foxglove Reservoir?"),
    ("Chinese", "青草湖最新一次水樣的 pH 值是多少？", number("7.92")),
)

JOBS = CONFERENCE + INSURER + GAME + LABORATORY


# An auction house.


def search_catalogue(keyword: str) -> list[dict]:
    """Search the current sale's catalogue for lots by a word in their description."""
    lots = {
        214: "Brass ship's telescope, c. 1880",
        367: "Walnut writing desk with leather top",
        452: "Silver teapot with ebony handle",
        589: "French violin in its original case",
        631: "Qing dynasty porcelain vase (清代瓷花瓶)",
    }
    words = [word for word in keyword.lower().split() if len(word) > 3 or not word.isascii()]
    found = [
        {"lot_number": number, "description": text}
        for number, text in lots.items()
        if any(word in text.lower() for word in words)
    ]
    if not found:
        raise ToolError(f"Nothing in the catalogue matches {keyword!r}.")
    return found


def get_top_bid(lot_number: int) -> dict:
    """Get the highest bid on a lot and the paddle number of the bidder."""
    bids = {214: (1340, 73), 367: (2875, 18), 452: (965, 46), 589: (7420, 91), 631: (18650, 57)}
    if lot_number not in bids:
        raise ValueError(f"unknown lot: {lot_number}")
    amount, paddle = bids[lot_number]
    return {"amount": amount, "currency": "GBP", "paddle": paddle}


def get_bidder(paddle: int) -> dict:
    """Get the name and city of the bidder registered to a paddle number."""
    bidders = {
        73: ("Rosalind Achebe", "Norwich"),
        18: ("Henrik Dalgaard", "Aarhus"),
        46: ("Paloma Ibarra", "Bilbao"),
        91: ("Conor Whitlock", "Galway"),
        57: ("許雅筑", "台南"),
    }
    if paddle not in bidders:
        raise ToolError(f"Paddle {paddle} has not been issued to anyone.")
    name, city = bidders[paddle]
    return {"name": name, "city": city}


def viewing_times(day: Literal["thursday", "friday", "saturday"]) -> str:
    """Get the hours when the saleroom is open for viewing on a day."""
    hours = {"thursday": "11:20 to 19:40", "friday": "09:50 to 17:10", "saturday": "10:15 to 14:45"}
    return look_up(hours, day, "viewing on")


# A ski resort.


def lift_status(lift_name: str) -> str:
    """Get the current queue time and today's last ride for a ski lift."""
    lifts = {"Marmot": (17, "16:25"), "Eagle Ridge": (34, "15:50"), "Larch": (8, "16:55")}
    name = lift_name.strip().lower().removeprefix("the ").removesuffix(" lift")
    queue, last_ride = look_up(lifts, name, "lift called")
    return f"Running. Queue: {queue} min. Last ride: {last_ride}."


def get_lesson_booking(reference: str) -> dict:
    """Look up a ski lesson by its booking reference."""
    bookings = {
        "LS-40871": ("09:35", "INS12"),
        "LS-52936": ("13:20", "INS27"),
        "LS-61504": ("10:45", "INS33"),
    }
    starts, instructor = look_up(bookings, reference, "lesson booking")
    return {"starts_at": starts, "duration_min": 90, "instructor_id": instructor}


def get_instructor(instructor_id: str) -> dict:
    """Get a ski instructor's name, languages and meeting point code."""
    instructors = {
        "INS12": ("Greta Moosbrugger", ["German", "English"], "MP-C"),
        "INS27": ("Luca Ferrandi", ["Italian", "English"], "MP-F"),
        "INS33": ("Noemi Takacs", ["Hungarian", "Mandarin"], "MP-H"),
    }
    name, languages, point = look_up(instructors, instructor_id, "instructor with ID")
    return {"name": name, "languages": languages, "meeting_point_code": point}


def meeting_point_directions(code: str) -> str:
    """Get directions to a ski school meeting point from its code."""
    directions = {
        "MP-C": "By the orange flag outside the Alpenrose cafe.",
        "MP-F": "Under the clock on the terrace of the Steinbock hut.",
        "MP-H": "Next to the wooden bear at the Gletscherblick kiosk.",
    }
    if code.upper() not in directions:
        raise LookupError(f"Meeting point code {code!r} not recognised")
    return directions[code.upper()]


def rental_quote(equipment: Literal["skis", "snowboard", "helmet"], days: int) -> dict:
    """Get the total price of renting equipment for a number of days."""
    if days < 1:
        raise ValueError("days must be at least 1")
    first, further = look_up(
        {"skis": (43, 31), "snowboard": (47, 36), "helmet": (11, 6)}, equipment, "equipment"
    )
    return {"equipment": equipment, "days": days, "total_eur": first + further * (days - 1)}


# A translation agency.


def list_client_projects(client: str) -> list[str]:
    """List the slugs of a client's open translation projects."""
    projects = {
        "Norvik Tools": ["drill-manual-pl"],
        "Bellwether Foods": ["allergen-labels-pt"],
        "Kestrel Legal": ["merger-contract-ja"],
        "青禾科技": ["app-strings-de"],
    }
    return look_up(projects, client, "client")


def project_info(slug: str) -> dict:
    """Get a project's word count, progress and its translator's username."""
    projects = {
        "drill-manual-pl": (12480, 62, "kwisniewska"),
        "allergen-labels-pt": (3915, 87, "rui_m"),
        "merger-contract-ja": (27306, 29, "hnakagawa"),
        "app-strings-de": (8742, 54, "fbrandt2"),
    }
    if slug not in projects:
        raise ToolError(f"404 Not Found: /projects/{slug}")
    words, done, translator = projects[slug]
    return {"slug": slug, "word_count": words, "percent_done": done, "translator": translator}


def translator_profile(username: str) -> dict:
    """Get a translator's full name, contact details and rate per word."""
    profiles = {
        "kwisniewska": ("Kasia Wisniewska", "kasia@slowo.example", "555-0163", 0.13),
        "rui_m": ("Rui Magalhaes", "rui@palavra.example", "555-0128", 0.11),
        "hnakagawa": ("Haruka Nakagawa", "haruka@kotoba.example", "555-0194", 0.19),
        "fbrandt2": ("Felix Brandt", "felix@wortwerk.example", "555-0156", 0.16),
    }
    name, email, phone, rate = look_up(profiles, username, "translator with the username")
    return {"name": name, "contact": {"email": email, "phone": phone}, "usd_per_word": rate}


# A web host.


def get_account(email: str) -> dict:
    """Get a hosting customer's plan and domain from their email address."""
    accounts = {
        "dana@postbox.example": ("Starter", "clayandkiln.example"),
        "yusuf.k@mailhub.example": ("Business", "trailmaps.example"),
        "peiyu@inbox.example": ("Plus", "teahouse.example"),
    }
    if email.lower() not in accounts:
        raise ToolError(f"No account is registered to {email}.")
    plan, domain = accounts[email.lower()]
    return {"plan": plan, "domain": domain}


def get_site(domain: str) -> dict:
    """Get a hosted site's disk usage, visits this month and server name."""
    sites = {
        "clayandkiln.example": (738, 5216, "web-ams-04"),
        "trailmaps.example": (912, 64083, "web-tor-11"),
        "teahouse.example": (463, 17529, "web-sin-07"),
    }
    if domain.lower() not in sites:
        raise LookupError(f"{domain} is not hosted here")
    disk, visits, server = sites[domain.lower()]
    return {"disk_used_mb": disk, "visits_this_month": visits, "server": server}


def server_details(server: str) -> str:
    """Get a server's IP address, PHP version and uptime."""
    servers = {
        "web-ams-04": "ip=203.0.113.58 php=8.2.19 uptime=143d",
        "web-tor-11": "ip=198.51.100.174 php=8.3.7 uptime=26d",
        "web-sin-07": "ip=192.0.2.209 php=8.1.28 uptime=311d",
    }
    return look_up(servers, server, "server")


def list_mailboxes(domain: str) -> list[str]:
    """List the email mailboxes set up on a hosted domain."""
    mailboxes = {
        "clayandkiln.example": ["commissions", "workshops"],
        "trailmaps.example": ["press", "corrections", "licensing"],
        "teahouse.example": ["wholesale"],
    }
    return [f"{box}@{domain.lower()}" for box in look_up(mailboxes, domain, "hosted domain")]


AUCTION = jobs(
    [search_catalogue, get_top_bid, get_bidder, viewing_times],
    ("single", "What's the highest bid on lot 367 at the moment?", r"2[,. ]?875"),
    ("single", "What time does viewing end on Saturday?", r"\b(14|0?2)[:.h]45"),
    ("parallel", "Who are the bidders with paddles 18 and 46?", "Dalgaard", "Ibarra"),
    (
        "parallel",
        "When does viewing start on Friday, and what's the top bid on lot 214?",
        r"\b0?9[:.h]50",
        r"1[,. ]?340",
    ),
    ("chain of 2", "How high has the bidding got on the silver teapot?", r"\b965"),
    ("chain of 2", "What's the name of the top bidder on lot 214?", "Achebe"),
    ("chain of 3", "Can you get me the name of whoever is winning the violin?", "Whitlock"),
    ("chain of 3", "Which city is the highest bidder on the walnut desk from?", "Aarhus"),
    ("no tool", "Which artist painted The Starry Night?", "Gogh"),
    ("no tool", "Remind me, what's the chemical symbol for silver?", r"\bAg\b"),
    ("not found", "Has anyone bid on lot 808 yet?"),
    ("Chinese", "拍品 589 號目前的最高出價是多少？", r"7[,. ]?420|七千四百二"),
    ("Chinese", "631 號拍品出價最高的人叫什麼名字？", "[許许]雅筑"),
)

SKI_RESORT = jobs(
    [lift_status, get_lesson_booking, get_instructor, meeting_point_directions, rental_quote],
    ("single", "How much would it cost to rent a snowboard for 4 days?", r"\b155"),
    ("single", "How long is the queue at Eagle Ridge right now?", r"\b34"),
    (
        "parallel",
        "What time is the last ride on Marmot today, and on Larch?",
        r"\b(16|0?4)[:.h]25",
        r"\b(16|0?4)[:.h]55",
    ),
    (
        "parallel",
        "I need skis for 3 days and a helmet for 2 days. What does each cost?",
        r"\b105",
        r"\b17(?!\d)",
    ),
    ("chain of 2", "My lesson booking is LS-52936. What's my instructor's name?", "Luca|Ferrandi"),
    (
        "chain of 3",
        "How do I get to the spot where I meet my instructor? The booking is LS-40871.",
        "Alpenrose",
    ),
    (
        "chain of 3",
        "My son has lesson LS-52936 today. Can you give me directions to the meeting point?",
        "Steinbock",
    ),
    ("no tool", "What's the highest mountain in the Alps?", "Mont[ -]Blanc|Monte Bianco"),
    ("not found", "What time does my lesson start? The reference is LS-77012."),
    ("not found", "Is there much of a queue at the Falcon lift?"),
    ("Chinese", "滑雪安全帽租五天，總共要多少錢？", "35|三十五"),
    ("Chinese", "我的課程預約編號是 LS-61504，請問教練叫什麼名字？", "Noemi|Takacs"),
)

TRANSLATION = jobs(
    [project_info, translator_profile, list_client_projects],
    ("single", "How far along is the merger-contract-ja project?", r"\b29"),
    (
        "parallel",
        "I need the word counts for drill-manual-pl and allergen-labels-pt.",
        r"12[,. ]?480",
        r"3[,. ]?915",
    ),
    (
        "parallel",
        "What do the translators rui_m and fbrandt2 charge per word?",
        r"0?[.,]11|\b11 ?(cents|¢)",
        r"0?[.,]16|\b16 ?(cents|¢)",
    ),
    ("chain of 2", "How many words is the project we're doing for Kestrel Legal?", r"27[,. ]?306"),
    (
        "chain of 2",
        "What's the email address of the person translating app-strings-de?",
        r"felix@wortwerk\.example",
    ),
    (
        "chain of 3",
        "I need to call the translator on the Norvik Tools project. What's their number?",
        r"555[-. ]?0163",
    ),
    (
        "chain of 3",
        "What's the per-word rate of whoever is translating for our client Kestrel Legal?",
        r"0?[.,]19|\b19 ?(cents|¢)",
    ),
    ("no tool", "What is the official language of Brazil?", "Portuguese"),
    ("no tool", "If I do 250 words an hour, how many words is that in 6 hours?", r"1[,. ]?500"),
    ("not found", "Who is working on the project tax-guide-fr?"),
    ("not found", "Which projects do we have open for Harlow Ceramics?"),
    ("Chinese", "請問負責客戶「青禾科技」專案的譯者，電話是幾號？", r"555[-. ]?0156"),
)

WEB_HOST = jobs(
    [list_mailboxes, get_site, server_details, get_account],
    ("single", "Which plan is yusuf.k@mailhub.example on?", "Business"),
    ("single", "Show me the mailboxes on clayandkiln.example.", "commissions", "workshops"),
    (
        "parallel",
        "How many visits have trailmaps.example and teahouse.example each had this month?",
        r"64[,. ]?083",
        r"17[,. ]?529",
    ),
    ("chain of 2", "Which PHP version is the server for trailmaps.example running?", r"8\.3"),
    (
        "chain of 2",
        "My account email is dana@postbox.example. How much disk space is my site using?",
        r"\b738",
    ),
    (
        "chain of 3",
        "Customer peiyu@inbox.example wants the IP address of their site's server. What is it?",
        r"192\.0\.2\.209",
    ),
    ("no tool", "What does DNS stand for?", "Domain Name (System|Service|Server)"),
    ("no tool", "Which port does HTTPS use by default?", r"\b443"),
    ("not found", "Can you check what plan morgan@postbox.example has?"),
    ("not found", "How much disk space is bluefinch.example using?"),
    ("Chinese", "teahouse.example 這個網站目前用了多少磁碟空間？", "463|四百六十三"),
    ("Chinese", "一天總共有幾個小時？", "24|二十四"),
)

JOBS += AUCTION + SKI_RESORT + TRANSLATION + WEB_HOST
