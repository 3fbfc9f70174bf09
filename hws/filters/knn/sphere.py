"""Great-circle distances between places given as longitude and latitude, in degrees.

Differences are taken in degrees, where they are exact or nearly so, and every sum has only positive terms. So the
result keeps its digits at the poles, across the date line, and for places that almost meet or are almost opposite.
"""

import math

import numpy as np

from hws.filters.knn.selection import entry, inner

_RADIANS = math.pi / 180
#: More than rounding can add to the distance between two unit vectors.
_CHORD_MARGIN = 1e-13


def unit_vectors(places: np.ndarray) -> np.ndarray:
    vectors = np.empty((len(places), 3))
    _fill_unit_vectors(places, vectors)
    return vectors


@entry
def _fill_unit_vectors(places: np.ndarray, vectors: np.ndarray) -> None:
    for at in range(len(places)):
        longitude, latitude = _wrapped(places[at, 0]) * _RADIANS, places[at, 1] * _RADIANS
        across = math.cos(latitude)
        vectors[at, 0] = across * math.cos(longitude)
        vectors[at, 1] = across * math.sin(longitude)
        vectors[at, 2] = math.sin(latitude)


@inner
def angle(one: np.ndarray, other: np.ndarray) -> float:
    """In radians."""
    first, second = _wrapped(one[0]), _wrapped(other[0])
    apart = abs(first - second)
    if apart > 180:
        apart = (180 - abs(first)) + (180 - abs(second))
    cosines = _sine(90 - abs(one[1])) * _sine(90 - abs(other[1]))
    haversine = _sine((one[1] - other[1]) / 2) ** 2 + cosines * _sine(apart / 2) ** 2
    if haversine <= 0.5:
        return 2 * math.asin(math.sqrt(haversine))
    to_antipode = _sine((one[1] + other[1]) / 2) ** 2 + cosines * _sine((180 - apart) / 2) ** 2
    return math.pi - 2 * math.asin(math.sqrt(to_antipode))


@inner
def squared_chord_above(radians: float) -> float:
    """The unit vectors of places within this angle are no further apart."""
    return (2 * math.sin(min(radians, math.pi) / 2) + _CHORD_MARGIN) ** 2


@inner
def _wrapped(longitude: float) -> float:
    """From -180 to 180, with no rounding."""
    if abs(longitude) > 360:
        longitude = np.fmod(longitude, 360.0)
    return longitude - math.copysign(360.0, longitude) if abs(longitude) > 180 else longitude


@inner
def _sine(degrees: float) -> float:
    return math.sin(degrees * _RADIANS)
