"""The jobs that score the embedded model. Tune on none of them: move them to `tuning` first."""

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
