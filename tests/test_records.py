import math
import pickle
from dataclasses import FrozenInstanceError, field, replace

import pytest

from ptxrw.records import record


@record
class Spot:
    line: int
    note: str = field(default="", compare=False, repr=False)


@record
class Span(Spot):
    length: int = 1


@record
class Row:
    line: int


@record
class Table:
    entries: dict = field(hash=False)


@record
class Nothing:
    pass


def test_records_are_equal_by_class_and_compared_fields():
    assert Spot(1, "a") == Spot(1, "b")
    assert len({Spot(1, "a"), Spot(1), Spot(2), Row(1), Span(1), Span(1, length=2), Nothing(), Nothing()}) == 6
    assert len({Table({1: 2}), Table({1: 2}), Table({})}) == 2
    assert Spot(1) != 1
    assert Row(math.nan) == Row(math.nan)


def test_a_record_is_a_frozen_dataclass_with_slots():
    span = Span(3, "a", 2)
    with pytest.raises(FrozenInstanceError):
        span.line = 4
    assert not hasattr(span, "__dict__")
    assert replace(span, line=4) == Span(4, length=2)
    assert pickle.loads(pickle.dumps(span)) == span
    assert repr(span) == "Span(line=3, length=2)"
