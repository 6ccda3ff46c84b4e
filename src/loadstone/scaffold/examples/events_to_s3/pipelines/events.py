import random
from decimal import Decimal


def events_of_the_day(run):
    """Sample events, the same ones whenever a day is run. Put your own client here."""
    window = run.window
    chance = random.Random(str(window.date))
    for number in range(1, 51):
        yield {
            "event_id": f"{window.date}-{number:03}",
            "occurred_at": window.start + (window.end - window.start) * chance.randrange(1440) / 1440,
            "kind": chance.choice(["earthquake", "flood", "storm", "wildfire"]),
            "intensity": Decimal(chance.randrange(101)) / 10,
        }
