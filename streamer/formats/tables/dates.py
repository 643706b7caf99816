"""Dates and times as ISO 8601 and spreadsheets spell them, parsed a column at a time."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from streamer.errors import DataError
from streamer.formats.tables.grouping import as_text
from streamer.formats.tables.numbers import as_mask, parse_numbers, trimmed
from streamer.formats.tables.table import Cells

Integers = NDArray[np.int64]
# Quotes a row's cell, and says where it lies.
Quote = Callable[[int], str]

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:end]: number for number, name in enumerate(_MONTHS.split(), 1) for end in (3, 4, None)}
_WEEKDAY = r"(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +)?"
_BETWEEN = r"(?:st|nd|rd|th)?[-/., ]+"
_DAY = rf"(?P<first>\d{{1,4}}|[a-z]+){_BETWEEN}(?P<second>\d{{1,4}}|[a-z]+)(?:{_BETWEEN}(?P<third>\d{{1,4}})\.?)?"
_TIME = r"(?P<h>\d\d?)(?::(?P<min>\d\d)(?::(?P<s>\d\d)(?:[.,](?P<fraction>\d{1,9})\d*)?)?)? ?(?P<half>[ap]m)?"
_ZONE = r" ?(?P<utc>z|utc|gmt)?(?:(?P<sign>[-+])(?P<zone_h>\d\d?)(?::?(?P<zone_min>\d\d))?)?"
_DATE = rf"^{_WEEKDAY}{_DAY}(?:(?:t|,? +){_TIME}{_ZONE})?$"
_BASIC_DAY = r"^((?:19|20)\d\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])"
_RESPELLINGS = {
    "[\u00a0\u202f]": " ",
    _BASIC_DAY + r"($|[t ])": r"\1-\2-\3\4",
    r"t(\d\d)(\d\d)(\d\d)": r"t\1:\2:\3",
    r"t(\d\d)(\d\d)": r"t\1:\2",
    **{rf"^(\d{{4}})[- ]?q{quarter + 1}$": rf"\1-{3 * quarter + 1}" for quarter in range(4)},
}
# The first cells tell whether a column holds numbers, times of day or dates.
_SAMPLE_CELLS = 100
# Beyond it lie only markers of missing values, such as netCDF's 9.97e36.
_MAX_SECONDS = 1e30


class ParsedTimes(NamedTuple):
    """A column's cells as times. `instants` and `clock` are those of a `Timeline`."""

    instants: NDArray[Any]
    clock: NDArray[np.datetime64] | None
    # The cells that hold no time.
    wrong: NDArray[np.bool_]


def parse_times(cells: Cells, decimal_mark: str | None, quote: Quote, notes: dict[str, str]) -> ParsedTimes:
    if pa.types.is_date(cells.type):
        cells = cells.cast(pa.timestamp("ms"))
    if pa.types.is_timestamp(cells.type):
        return _timestamps(cells)
    if pa.types.is_duration(cells.type) or pa.types.is_time(cells.type):
        ticks = cells.view(pa.int32() if cells.type.bit_width == 32 else pa.int64()).fill_null(0).to_numpy()
        seconds = ticks.astype(f"m8[{cells.type.unit}]") / np.timedelta64(1, "s")
        return ParsedTimes(seconds, None, as_mask(cells.is_null()))
    if pa.types.is_floating(cells.type):
        return _seconds(cells.to_numpy(zero_copy_only=False))
    cells = trimmed(as_text(cells))
    with suppress(pa.ArrowInvalid):  # the quick way, for plain ISO 8601
        return _timestamps(cells.cast(pa.timestamp("us")))
    if not _mostly(cells, _BASIC_DAY + "$", share=0.9):
        with suppress(pa.ArrowInvalid):  # a count of nanoseconds is too long for a float
            return _seconds(cells.cast(pa.int64()).to_numpy())
        if np.isfinite(parse_numbers(cells[:_SAMPLE_CELLS], decimal_mark).values).mean() > 0.5:
            return _seconds(parse_numbers(cells, decimal_mark).values)
    cells = pc.utf8_lower(cells)
    for pattern, replacement in _RESPELLINGS.items():
        cells = pc.replace_substring_regex(cells, pattern, replacement)
    if _mostly(cells, r"^\d\d?:\d\d"):
        fields = _Fields(cells, f"^{_TIME}$")
        nanoseconds, valid = _time_of_day(fields)
        return ParsedTimes(nanoseconds / 1e9, None, ~(valid & fields.has("min")))
    return _dates(_Fields(cells, _DATE), quote, notes)


def _mostly(cells: Cells, pattern: str, share: float = 0.5) -> bool:
    return bool(as_mask(pc.match_substring_regex(cells[:_SAMPLE_CELLS], pattern)).mean() > share)


def _seconds(values: NDArray[Any]) -> ParsedTimes:
    wrong = ~(np.abs(values) < np.float64(_MAX_SECONDS))
    return ParsedTimes(np.where(wrong, 0, values), None, wrong)


def _timestamps(cells: Cells) -> ParsedTimes:
    try:
        local = pc.local_timestamp(cells) if cells.type.tz else cells
    except pa.ArrowInvalid as error:
        raise DataError(f"can't tell the local time in the zone {cells.type.tz!r}: {error}") from None
    instants, clock = (each.to_numpy(zero_copy_only=False) for each in (cells, local))
    return ParsedTimes(instants, clock, np.isnat(instants))


class _Fields:
    """What a pattern's groups matched in each cell. All are empty for a cell that doesn't match."""

    def __init__(self, cells: Cells, pattern: str) -> None:
        self._matches = pc.extract_regex(cells, pattern)

    def text(self, name: str) -> Cells:
        return pc.struct_field(self._matches, name).fill_null("")

    def length(self, name: str) -> Integers:
        return np.asarray(pc.binary_length(self.text(name)))

    def has(self, name: str) -> NDArray[np.bool_]:
        return self.length(name) > 0

    def equals(self, name: str, word: str) -> NDArray[np.bool_]:
        return as_mask(pc.equal(self.text(name), word))

    def is_word(self, name: str) -> NDArray[np.bool_]:
        return as_mask(pc.ascii_is_alpha(self.text(name)))

    def number(self, name: str) -> Integers:
        """A month's name is its number, and what is no number is 0."""
        encoded = self.text(name).dictionary_encode()
        numbers = [int(word) if word.isdigit() else _MONTH_NUMBERS.get(word, 0) for word in encoded.dictionary.tolist()]
        return np.asarray(np.take(np.array(numbers, np.int64), encoded.indices.to_numpy()))


def _time_of_day(fields: _Fields) -> tuple[Integers, NDArray[np.bool_]]:
    """The nanoseconds since midnight, and whether a clock can show them."""
    hour, minute, second, has_half = fields.number("h"), fields.number("min"), fields.number("s"), fields.has("half")
    valid = (minute < 60) & (second < 60) & ~(has_half & (hour > 12))
    hour = np.where(has_half, hour % 12 + 12 * fields.equals("half", "pm"), hour)
    fraction = fields.number("fraction") * 10 ** (9 - fields.length("fraction").astype(np.int64))
    nanoseconds = (3600 * hour + 60 * minute + second) * 10**9 + fraction
    return nanoseconds, valid & (nanoseconds <= 86400 * 10**9)


def _dates(fields: _Fields, quote: Quote, notes: dict[str, str]) -> ParsedTimes:
    days, valid = _days(fields, quote, notes)
    nanoseconds, is_time = _time_of_day(fields)
    zone_hours, zone_minutes = fields.number("zone_h"), fields.number("zone_min")
    valid &= is_time & (zone_hours < 24) & (zone_minutes < 60)
    has_zone = fields.has("utc") | fields.has("sign")
    if (valid & has_zone).any() and (valid & ~has_zone).any():
        raise DataError(
            f"{quote(int((valid & has_zone).argmax()))} has a time zone, but {quote(int((valid & ~has_zone).argmax()))}"
            " has none. Give all the times a zone, or none of them"
        )
    # Nanoseconds reach only from 1678 to 2262.
    clock = days + nanoseconds.astype("m8[ns]").astype("m8[ns]" if (nanoseconds % 1000).any() else "m8[us]")
    ahead = np.where(fields.equals("sign", "-"), -1, 1) * (60 * zone_hours + zone_minutes)
    return ParsedTimes(clock - ahead.astype("m8[m]"), clock, ~valid)


def _days(fields: _Fields, quote: Quote, notes: dict[str, str]) -> tuple[NDArray[np.datetime64], NDArray[np.bool_]]:
    """The day of each cell, and whether there is such a day."""
    first, second, third = map(fields.number, ("first", "second", "third"))
    first_is_word, second_is_word = fields.is_word("first"), fields.is_word("second")
    has_day, year_first = fields.has("third"), (fields.length("first") == 4) & ~first_is_word
    year_last = ~year_first & np.isin(fields.length("third"), (2, 4)) & ~(first_is_word & second_is_word)
    month_and_year = ~year_first & ~has_day & (fields.length("second") == 4) & ~second_is_word
    in_doubt = year_last & ~first_is_word & ~second_is_word
    day_first = second_is_word | (in_doubt & _is_day_first(first, second, in_doubt, quote))

    is_short = year_last & (fields.length("third") == 2)
    century = is_short * np.where(third < 69, 2000, 1900)
    year = np.select([year_first, month_and_year], [first, second], third + century)
    month = np.where(year_first | day_first, second, first)
    day = np.select([~has_day, year_first, day_first], [1, third, first], second)
    months = (12 * (year - 1970) + month - 1).astype("M8[M]")
    days = months + (day - 1).astype("m8[D]")
    valid = (year_first | year_last | month_and_year) & (month >= 1) & (month <= 12) & (days.astype("M8[M]") == months)
    if (is_short & valid).any():
        row = int((is_short & valid).argmax())
        notes.setdefault("century", f"took {quote(row)} for {days[row]}. If it isn't, write years with four digits.")
    return days, valid


def _is_day_first(first: Integers, second: Integers, in_doubt: NDArray[np.bool_], quote: Quote) -> bool:
    """A number above 12 settles it for the whole column."""
    by_day, by_month = in_doubt & (first > 12) & (second <= 12), in_doubt & (second > 12) & (first <= 12)
    fix = "Write the dates as year-month-day, such as 2024-02-01"
    if by_day.any() and by_month.any():
        day, month = quote(int(by_day.argmax())), quote(int(by_month.argmax()))
        raise DataError(f"{day} has the day first, but {month} has the month first. {fix}")
    if not (by_day | by_month).any() and (open_to_both := in_doubt & (first != second) & (first <= 12)).any():
        example = quote(int(open_to_both.argmax()))
        raise DataError(f"{example} is ambiguous: no date in the column shows if the day or the month is first. {fix}")
    return bool(by_day.any())
