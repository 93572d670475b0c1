"""The spellings of numbers, as patterns (for `re` and RE2 alike) and as one parser."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from functools import partial
from typing import NamedTuple

_SPACES = "\u00a0\u202f\u2009'’"
SPECIAL = r"[+-]?(?:NaN|nan|NAN|Inf|inf|INF|Infinity|infinity)"
FREE_ZEROS = 6
"""So many zeros at the end of a fraction do not count towards its scale."""
INT64_RANGE = range(-(2**63), 2**63)


class OtherTypeError(ValueError):
    """A text is no value of the column's type, in any spelling."""


def whole_part(digits: int) -> str:
    return rf"(?:0|[1-9]\d{{0,{digits - 1}}})" if digits else "0"


def integer_pattern(digits: int) -> str:
    """Matches integers of up to so many digits. Of those with 19, only what surely fits INT64."""
    if digits == 19:
        return r"(?:0|-?[1-9]\d{0,17}|-?[1-8]\d{18})"
    return rf"(?:0|-?[1-9]\d{{0,{max(digits - 1, 0)}}})"


def padded_fraction(mark: str, scale: int) -> str:
    digits = rf"\d{{1,{scale}}}" if scale else "0"
    return rf"[{mark}]{digits}0{{0,{FREE_ZEROS}}}"


def _groups(marks: str, digits: int) -> str:
    return rf"-?[1-9]\d{{0,2}}(?:[{marks}]\d{{3}}){{1,{max((digits - 1) // 3, 1)}}}"


def _grouped(marks: str, point: str, whole: int, scale: int) -> str:
    grouped = _groups(marks + _SPACES, whole)
    fraction = rf"(?:[{point}]\d{{1,{scale}}})"
    # An ordinary space counts only beside a fraction: 555 123 456 is a phone number.
    return f"{grouped}{fraction}?|{_groups(' ', whole)}{fraction}" if scale else grouped


class NumberForm(NamedTuple):
    separators: str
    """The decimal separators under which this is a number."""
    pattern: Callable[[int, int], str]
    """Matches the form's values up to so many digits before and after the separator."""


# A value has the first form that matches it.
NUMBER_FORMS = {
    "integer": NumberForm(".,", lambda whole, _: integer_pattern(whole)),
    "1.234": NumberForm(".,", lambda whole, _: rf"-?[1-9]\d{{0,{min(whole, 3) - 1}}}\.\d{{3}}"),
    "1,234": NumberForm(".,", lambda whole, _: rf"-?[1-9]\d{{0,{min(whole, 3) - 1}}},\d{{3}}"),
    "1.5": NumberForm(
        ".", lambda whole, scale: f"-?{whole_part(whole)}?{padded_fraction('.', scale)}"
    ),
    "1,5": NumberForm(
        ",", lambda whole, scale: f"-?{whole_part(whole)}{padded_fraction(',', scale)}"
    ),
    "1 234": NumberForm(".,", lambda whole, _: _groups(_SPACES, whole)),
    "1,234.5": NumberForm(".", partial(_grouped, ",", ".")),
    "1.234,5": NumberForm(",", partial(_grouped, ".", ",")),
}
EXPONENT_FORMS = {"1.5e3": ".", "1,5e3": ",", "1e3": ".,", "1e-3": ".,"}
"""No pattern can count their digits."""
FLOAT_DIGITS = 15
"""A FLOAT64 keeps any number of so many."""
_CURRENCY = r"[A-Z]{0,2}[$]|[¢-¥₠-₿฿֏៛]|USD|EUR|GBP|CHF|JPY|CNY|INR|AUD|CAD|SEK|NOK|DKK|zł|Kč|kr"


def roomy_pattern(form: str, whole: int, scale: int) -> str:
    """Matches numbers of a form, even with more digits than given, for a caller who counts them."""
    if form in ("1.5", "1,5") and whole <= FLOAT_DIGITS and scale <= 22:
        return rf"-?{whole_part(FLOAT_DIGITS)}[{form[1]}]\d{{1,22}}"
    if form in NUMBER_FORMS:
        return NUMBER_FORMS[form].pattern(whole, scale)
    if form in ("1e3", "1e-3"):
        sign = "[+-]" if form == "1e-3" else ""
        return rf"-?{whole_part(3)}[eE]{sign}\d{{1,3}}"
    return rf"-?{whole_part(3)}(?:[{EXPONENT_FORMS[form]}]\d{{1,24}})?[eE][+-]?\d{{1,3}}"


_ANY_FORM = [(name, re.compile(f.pattern(900, 900), re.A)) for name, f in NUMBER_FORMS.items()]
_EXPONENT = re.compile(
    r"(?:-|\+(?=\d\.))?(?:0|[1-9]\d{0,99})(?:([.,])\d{1,99})?[eE]([+-]?)\d{1,3}", re.A
)
_OCTET = r"(?:25[0-5]|2[0-4]\d|1\d\d)"
_IP_ADDRESS = re.compile(rf"\d+(?:\.{_OCTET}){{3}}")
_NUMBER = {
    point: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{mark} {_SPACES}]\d{{3}})+)(?:[{point}]\d*)?"
        rf"|[{point}]\d+)(?:[eE][+-]?\d{{1,4}})?",
        re.A,
    )
    for point, mark in (".,", ",.")
}
_SIGN = rf"[ {_SPACES}]*({_CURRENCY})[ {_SPACES}]*"
_BARE = r"([\d.,](?:.*\d)?)"
_AMOUNTS = re.compile(
    rf"(?P<open>\()?(?P<minus>[-−])?(?:{_SIGN})?(?P<inner>[-−(])?{_BARE}(?P<close>\))?"
    rf"(?:{_SIGN})?(?P<end>\)| ?[-−+])?"
)
_NEGATIVE = {"()", "-", "−"}


def bare_amount(text: str) -> tuple[str, str]:
    """Splits an amount as accounts spell it into a number and its currency.

    ($12.00) gives -12.00 and $, and 12.00- gives -12.00. Any other text comes back as it is.
    """
    match = _AMOUNTS.fullmatch(text)
    if not match:
        return text, ""
    marks = "".join(filter(None, match.groupdict().values())).strip()
    currency_before, number, currency_after = match.group(3, 5, 7)
    if marks not in ("", "+", *_NEGATIVE) or (currency_before and currency_after):
        return text, ""
    sign = "-" if marks in _NEGATIVE else ""
    return sign + number, currency_before or currency_after or ""


def number_form(text: str) -> tuple[str, int, int] | None:
    """Returns a number's form, and its digits before and after the point.

    Text that would lose something as a number, such as 007 or +1555, gives None.
    """
    if text == "-0":
        # So R and C print a small negative number that they have rounded.
        return "integer", 0, 0
    if match := _EXPONENT.fullmatch(text):
        return _exponent_form(match), *digits_of(Decimal(text.replace(",", ".")))
    form = next((name for name, pattern in _ANY_FORM if pattern.fullmatch(text)), None)
    if form is None or _IP_ADDRESS.fullmatch(text):
        return None
    if form in ("integer", "1 234"):
        before = text
        fraction = ""
    else:
        point = text[-4] if form in ("1.234", "1,234") else NUMBER_FORMS[form].separators
        before, _, fraction = text.partition(point)
    whole = sum(map(str.isdigit, before.lstrip("-0")))
    if form == "integer" and whole == 19 and int(text) not in INT64_RANGE:
        whole = 20
    elif form in ("1 234", "1,234.5", "1.234,5"):
        # Their patterns count whole groups of three.
        whole += -whole % 3
    elif form in ("1.5", "1,5"):
        return form, whole, max(len(fraction.rstrip("0")), len(fraction) - FREE_ZEROS - 1)
    return form, whole, len(fraction)


def _exponent_form(match: re.Match[str]) -> str:
    point, exponent_sign = match.groups()
    if point:
        return f"1{point}5e3"
    return "1e-3" if exponent_sign else "1e3"


def parse_number(text: str, separator: str) -> Decimal:
    """Reads a number in any spelling, with padding, leading zeros or a currency sign."""
    text = bare_amount(text)[0]
    if not _NUMBER[separator].fullmatch(text):
        other = "," if separator == "." else "."
        if not _NUMBER[other].fullmatch(text):
            raise OtherTypeError("is not a number")
        raise ValueError(
            f"is not a number with {separator!r} as its decimal separator; if the file's numbers "
            f"all have the other, pass --decimal-separator {other}"
        )
    return Decimal(re.sub(rf"[^\d{separator}eE+-]", "", text).replace(",", "."))


def digits_of(number: Decimal) -> tuple[int, int]:
    """Counts the digits that a number needs before and after the point."""
    if not number:
        return 0, 0
    _, digits, exponent = number.as_tuple()
    zeros = len(digits) - len(bytes(digits).rstrip(b"\0"))
    return max(number.adjusted() + 1, 0), max(-int(exponent) - zeros, 0)


def is_float(number: Decimal) -> bool:
    """Tells whether the nearest FLOAT64, printed to as many digits, is this number again."""
    nearest = float(number)
    if not math.isfinite(nearest):
        return False
    digits = len(bytes(number.as_tuple().digits).rstrip(b"\0"))
    return number in (Decimal(repr(nearest)), Decimal(f"{nearest:.{max(digits - 1, 0)}e}"))
