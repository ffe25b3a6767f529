"""Made-up facts for a model to recall, in plain prose."""

import random
from typing import NamedTuple

PEOPLE = ["baker", "doctor", "sailor", "teacher", "farmer", "painter", "pilot", "judge",
          "nurse", "tailor", "miner", "poet", "chemist", "gardener", "singer", "banker",
          "barber"]  # fmt: skip
CITIES = ["Lisbon", "Oslo", "Cairo", "Lima", "Dublin", "Vienna", "Madrid", "Tokyo", "Prague",
          "Sydney", "Nairobi", "Toronto", "Athens", "Havana", "Warsaw", "Geneva", "Naples",
          "Boston", "Manila"]  # fmt: skip
ASIDES = [
    "It rained for most of the week, and the road by the river was closed.",
    "We talked for a while about the price of bread and the new bridge.",
    "The market was crowded, so I came home later than I had meant to.",
    "Nobody had mended the fence, and the goats were in the orchard again.",
    "There was a letter waiting, but I did not open it until the evening.",
    "The train was late, which gave me time to finish my book.",
]


class Fact(NamedTuple):
    person: str
    city: str
    text: str

    @property
    def question(self) -> str:
        return f"Which city did the {self.person} move to?"


def fact(number: int, asides: int = 2) -> Fact:
    """Neighbouring numbers have different people and cities."""
    person, city = PEOPLE[number % len(PEOPLE)], CITIES[7 * number % len(CITIES)]
    first, *rest = random.Random(number).sample(ASIDES, asides)
    return Fact(person, city, " ".join([first, f"The {person} moved to {city} last year.", *rest]))
