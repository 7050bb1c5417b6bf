"""A seeded simulation of a city, its residents and their phones' faults, with ground truth."""

from simulator.fleet import run_fleet
from simulator.plan import (
    Building,
    CityPlan,
    Concert,
    Meter,
    NoiseSource,
    Outage,
    PhoneType,
    RoadClosure,
    Street,
    Venue,
    read_area,
)
from simulator.scenario import Scenario, read_scenario
from simulator.simulation import Simulation

__all__ = [
    "Building",
    "CityPlan",
    "Concert",
    "Meter",
    "NoiseSource",
    "Outage",
    "PhoneType",
    "RoadClosure",
    "Scenario",
    "Simulation",
    "Street",
    "Venue",
    "read_area",
    "read_scenario",
    "run_fleet",
]
