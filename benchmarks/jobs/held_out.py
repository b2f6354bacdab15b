"""The jobs that score the embedded model. Tune on none of them: move them to `tuning` first."""

from typing import Literal

from jobs import jobs, look_up
from toolturn import ToolError

# A ferry company.


def get_booking(reference: str) -> dict:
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
    [get_booking, get_sailing, vessel_info, vehicle_fare],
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


def user_profile(username: str) -> dict:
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
    [search_recipes, get_recipe, user_profile],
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

JOBS = FERRY + FLATS + COOKING + LEAGUE
