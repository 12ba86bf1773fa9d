"""One tensor's values, out of text as boards, debuggers and Python print it.

A line is a label and then numbers. A list that has the tensor's size proves itself. Nothing checks
a shorter one, so that must be beyond doubt. What is no value is blanked, and keeps its columns.
"""

import math
import re
from decimal import Decimal
from itertools import islice
from pathlib import Path

import numpy as np

from lowpcl.core.checks import FLOAT32, INT32, LIMITS, Array, DType

from .labels import STATISTIC, address_in, names_a_part, rows_in_order
from .listings import MOST_REPEATS, Listing, from_bytes

FORMAT, VERSION = "lowpcl-vectors", 1  # of what `export` writes
PLAIN = re.compile(r"[\s,;]*-?\d[-\d\s,;]*")
_NO_VALUES = re.compile(
    r"""/\*.*?(?:\*/|$) | (?://|\#(?![A-Z/0]+[!?]|N/A)).*  # comments; but #DIV/0! is a value
    | \b(?:np\.\w+|array|tensor|QArray)\((?:'\w',)? | \b(?:dtype|scale|zero_point|axis|device)=\S+
    | [(\[](?:\d+\ )?(?!nan|inf|last|[a-fA-F]{2}\b)[A-Za-z]{2}[^()\[\]]*[)\]]  # (first 8), (int8_t)
    | \b(?:shape|dims)\s*[=:]?\s*[\[(]?\d[\d, x]*[\])]?
    | \b(?:first\ |(?:n|len|size|count)\s*[=:\ ]\s*)\d+""",
    re.VERBOSE,
)
_REPEATS = re.compile(r"([-\w.]+) <repeats (\d{1,9}) times>")
_ELLIPSIS = re.compile(r"(?<![A-Za-z.])(?:\.\.\.|\N{HORIZONTAL ELLIPSIS}).*")
# %4d leaves no gap before -128. An accountant's (5) is negative, so it must not pass for 5.
_TOKEN = re.compile(r'-?\d{1,3}(?=-1\d\d\b)|\([\d.]+\)|[^\s,;\[\]{}()"]+')
_NUMERIC = r"[-+]?(?:\.?\d|(?i:nan|inf|[xz]+|(?:[0-9a-f]{2})+)\b)|@"
_LINE = re.compile(
    rf"""(?P<label>(?:.*[:=](?:[^\[({{]*?[\])](?=\s+\S))?)?  # to a colon, and the ] of [f.c:12]
    (?:\s*[\[(][\d,x\ ]+[\])](?=\s+-?\w))?                   # a size in brackets
    (?P<loose>(?:[\s,;"]*(?!{_NUMERIC})[A-Za-z_][^\s,;\[{{(]*)*))(?P<rest>.*)""",
    re.VERBOSE,
)
_MEANS_VALUES = re.compile(
    r"(?i)(val|value|tensor|data|out|output|input|result|byte|first|hex|u?int\d*)s?"
)
_DECIMAL = re.compile(r"(?i)[+-]?([0-9]{1,60}\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]{1,2})?f?")
_EXACT = re.compile(r"[+-]?(\d+\.|0\.?0*[eE][+-]?0+)")  # numpy's whole numbers, and zero under %e
_DECIMAL_COMMA = re.compile(r'(?<![^\s;"])-?[0-9]+,[0-9]+(?![^\s;"])')
_SHAPE = re.compile(r"[\s\[(]*\d{1,9}(?:[, ]+\d{1,9}){1,4}[\s\])]*")
_HEX = re.compile(r"(?i)([+-]?)(0x)?([0-9a-f]{1,16})")
_DOUBT = "its numbers may be values or not; start values after a colon, and a message with #"


def _other_words(label: str) -> list[str]:
    """Those that say more than that values follow. An offset in hex is none."""
    words = re.findall(r"(?<![A-Za-z\d])[A-Za-z]+\d*", re.sub(r"^\s*[0-9a-f]+:", "", label))
    return [word for word in words if not _MEANS_VALUES.fullmatch(word)]


def _number(token: str, dtype: DType, bare_hex: bool, lenient: bool) -> int | float:
    real = Decimal(token.rstrip("fF")) if _DECIMAL.fullmatch(token) and not bare_hex else None
    if dtype.kind == "f":
        if real is None or abs(real) > 3.4028235e38:
            raise ValueError("it is not a finite float32; remove it, or put # before a comment")
        return float(real)
    (low, high), digits = LIMITS[dtype], _HEX.fullmatch(token)
    if digits and (bare_hex or digits[2]):
        value = int(token, 16)
        for width in (8 * dtype.itemsize, 16, 32, 64):  # printf may have sign-extended the bits
            if not digits[1] and high < value < 2**width <= value - low:
                value -= 2**width
    elif digits and not token.lstrip("+-").isdigit():
        raise ValueError("it looks like hex; write 0x before it, or name the file .hex")
    elif real is None or real != (value := int(real)) or (high > 999 and token.endswith(".000")):
        raise ValueError(f"it is not a whole number; print the stored {dtype} values")
    if not (low <= value <= high or (lenient and dtype.itemsize == 1 and -128 <= value <= 255)):
        raise ValueError(f"{dtype} holds {low} to {high}; check the type that was dumped")
    return value


class Printout:
    """Lines go in, and after `close` values come out. `size` is how many, if that is known."""

    def __init__(self, path: Path, size: int | None, is_hex: bool) -> None:
        self.path, self.size, self.is_hex = path, size, is_hex  # hex without 0x
        self.lines: dict[int, str] = {}  # those with values, by number
        self.skipped: list[int] = []  # those with other text
        self.cut = 0  # the line on which an ellipsis ends the values
        self.distinct: list[str] = []  # few tokens differ, however long the dump
        self.order: Array = np.zeros(0, INT32)  # of each value, its place in `distinct`
        self.listing, self._in_comment, self._indexed = Listing(), False, 0
        self._doubted: dict[int, tuple[str, ...]] = {}  # lines that may be messages, with labels
        self._heading_words: set[str] | None = None  # which a label of values may repeat
        self._parts: list[int] = []  # lines that speak of a part of the tensor
        self._addresses: dict[int, str] = {}  # with which lines start

    def _error(self, number: int, message: object) -> ValueError:
        return ValueError(f"{self.path}, line {number}: {message}")

    def add(self, number: int, line: str, heading: int = 0) -> None:
        """`heading` is where the words end that name the tensor, if this line has them."""
        if heading:
            self._heading_words = {w for w in _other_words(line) if not STATISTIC.fullmatch(w)}
        if self._in_comment:
            comment, closed, line = line.partition("*/")
            line, self._in_comment = " " * len(comment + closed) + line, not closed
        try:
            if self.cut or self.listing.add(line):
                return
            if PLAIN.fullmatch(line):
                self.lines[number] = line
            else:
                self._add_text(number, line, heading)
        except ValueError as error:
            raise self._error(number, error) from None

    def _add_text(self, number: int, line: str, heading: int) -> None:
        if (mark := re.match(rf"// {FORMAT} (\S+)", line)) and mark[1] != str(VERSION):
            raise ValueError(f"it is of version {mark[1]}, not {VERSION}; upgrade lowpcl")
        self._in_comment |= bool(re.match(r"(?:(?!//).)*/\*(?!.*\*/)", line))
        as_printed = line[heading:]
        line = " " * heading + _NO_VALUES.sub(lambda found: " " * len(found[0]), line)[heading:]
        if sum(int(count) for _, count in _REPEATS.findall(line)) > MOST_REPEATS:
            raise ValueError("it repeats values too often")
        line = _REPEATS.sub(lambda repeats: f"{repeats[1]} " * int(repeats[2]), line)
        line, ellipses = _ELLIPSIS.subn("", line.replace("\N{MINUS SIGN}", "-"))
        label, loose, rest = _LINE.findall(line)[0]
        if re.search(r"(?:(?<!\w)-?\d\w*[\s,;]+){6}", label):
            raise ValueError("text interrupts its values; give each a line of its own")
        if names_a_part(as_printed, label):
            self._parts.append(number)
        if (address := address_in(label)) and "{" not in rest:  # C declares a size there
            self._addresses[number] = address
        tokens, is_labelled = _TOKEN.findall(rest), bool(heading or label.strip())
        numbers = sum(self.is_hex or bool(re.match(_NUMERIC, token)) for token in tokens)
        if numbers and numbers >= (min(len(tokens), 8) if is_labelled else len(tokens) / 2):
            index = re.fullmatch(r"[^\[]*\[ *(\d+)\]\s*[=:]", label)
            if index and numbers == 1 and not re.search("[{,]", rest):  # as in out[3] = -5
                if not int(index[1]) == self._indexed == len(self.lines) - len(self._doubted):
                    raise ValueError(f"its index, {index[1]}, is not that of the next value")
                self._indexed += 1
            elif heading and _SHAPE.fullmatch(rest) and math.prod(map(int, tokens)) == self.size:
                self._doubted[number] = ()
            elif is_labelled and (_other_words(label) or (numbers == 1 and "," not in rest)):
                is_vague = _other_words(loose) or re.search(r"\blast\b|\w=$", label)
                self._doubted[number] = () if is_vague else (*_other_words(label), ":")
            self.lines[number] = " " * len(label) + rest
        elif re.search(r"\w", line) and not heading:
            self.skipped.append(number)
        if ellipses and (number in self.lines or not line.strip(" [,")):
            self.cut = number

    def _may_label_values(self, label: tuple[str, ...]) -> bool:
        """A log's prefix may, and an operator's name. A new word, such as "stats", may not."""
        if not label:
            return False
        return self._heading_words is None or set(label) <= {*self._heading_words, ":"}

    def _messages(self) -> list[int]:
        """Those of the doubted lines that hold no values, such as "min/max: -3 99"."""
        counts = {number: len(_TOKEN.findall(line)) for number, line in self.lines.items()}
        lists: dict[tuple[str, ...], list[int]] = {}
        for number, label in self._doubted.items():
            lists.setdefault(label, []).append(number)
        sizes = {label: sum(counts[n] for n in numbers) for label, numbers in lists.items()}
        sure = sum(counts.values()) - sum(sizes.values())
        if sure == self.size:
            return list(self._doubted)
        fitting = [label for label, size in sizes.items() if sure + size == self.size]
        if fitting and (not sure or sizes[fitting[0]] > 3):
            return [number for number, label in self._doubted.items() if label != fitting[0]]
        long = [label for label, size in sizes.items() if size > max(3, len(label) - 1)]
        long += [label for label in fitting if sizes[label] >= len(label)]
        if long and (sure or len(long) > 1 or not self._may_label_values(long[0])):
            raise self._error(lists[long[0]][0], _DOUBT)
        return [number for number, label in self._doubted.items() if label not in long]

    def has_begun(self) -> bool:
        return bool(self.listing.data) or len(self.lines) > len(self._doubted)

    def close(self, unfinished: int = 0) -> bool:
        """Returns whether there are values. A capture may have stopped in the line `unfinished`."""
        for number in self._messages() if self._doubted else ():
            self.skipped.append(number)
            del self.lines[number]
        tokens = _TOKEN.findall("\n".join(self.lines.values()))
        is_short = 0 < len(tokens) < (self.size or 0) and not self.cut
        if is_short and self.lines.get(unfinished, "").endswith(tokens[-1]):  # -12, or -128?
            self.lines[unfinished] = self.lines[unfinished].removesuffix(tokens.pop())
        if self.listing.data and tokens:
            raise self._error(min(self.lines), "it has a list and bytes too; keep one")
        if any("@" in line for line in self.lines.values()):
            tokens, self.is_hex = self._without_addresses(tokens), "-" not in "".join(tokens)
        elif self.size not in (None, len(tokens)) and len(self.lines) > 1:
            self._check_uncounted()
        places = {token: place for place, token in enumerate(dict.fromkeys(tokens))}
        self.distinct, self.order = list(places), np.fromiter(map(places.get, tokens), INT32)
        return bool(tokens or self.listing.data)

    def _without_addresses(self, tokens: list[str]) -> list[str]:
        """In a Verilog memory file, @ says in hex where the next values go."""
        values, base = list[str](), 0
        for token in tokens:
            if not re.fullmatch("@[0-9a-fA-F]+", token):
                values.append(token)
            elif not values and int(token[1:], 16) >= (self.size or 0):
                base = int(token[1:], 16)
            elif int(token[1:], 16) != base + len(values):
                raise ValueError(f"{self.path} has {token} after {len(values)} values")
        return values

    def _check_uncounted(self) -> None:
        """What would add a value or lose one, with no count to show it."""
        first, last = min(self.lines), max(self.lines)
        if midst := [number for number in self.skipped if first < number < last]:
            raise self._error(min(midst), "text interrupts the values; put # before a message")
        top, second, *more = (_TOKEN.findall(line) for line in islice(self.lines.values(), 4))
        if len(top) < len(second) and "{" not in self.lines[first]:
            raise self._error(first, _DOUBT)
        column = " ".join(row[0] for row in (top, second, *more) if len(row) > 1)
        counting = [[str(start + n) for n in range(len(top) + 1)] for start in (0, 1)]
        is_header = len(top) > 2 and any(top == c[:-1] and second[0] != c[-1] for c in counting)
        if (is_header and re.search("[,;\t]", self.lines[first])) or column == "0 1 2 3":
            raise self._error(first, "it numbers the columns or the rows; remove those numbers")

    def _check_start(self, size: int, itemsize: int) -> None:
        """Values that stop short are taken for the first ones, so no label may say otherwise."""
        if self._parts and (self.listing.data or self._parts[0] <= max(self.lines)):
            remedy = "print the whole tensor, or its first values with no such label"
            raise self._error(self._parts[0], f"it names a part of the tensor; {remedy}")
        places, count = {}, 0
        for number, line in self.lines.items():
            if number in self._addresses:
                places[number] = count
            count += len(_TOKEN.findall(line))
        if places:
            addresses = [self._addresses[number] for number in places]
            good = rows_in_order(addresses, list(places.values()), size, itemsize)
            if good < len(places):
                problem = f"its label, {addresses[good]}, is not the place of the next value"
                raise self._error(list(places)[good], f"{problem}; is a line lost?")

    def has_reals(self) -> bool:
        return any(re.search(r"\.|\d[eE][-+]\d", token) for token in self.distinct)

    def values(self, dtype: DType, lenient: bool = False) -> Array:
        """If `lenient`, bytes may be printed with the other signedness."""
        count = len(self.listing.data) // dtype.itemsize or self.order.size
        if self.size and 0 < count < self.size:
            self._check_start(self.size, dtype.itemsize)
        if self.listing.data:
            return from_bytes(self.path, self.listing.data, dtype)
        is_unproved = dtype == FLOAT32 or self.size not in (None, self.order.size)
        for number, line in self.lines.items() if is_unproved else ():
            if comma := _DECIMAL_COMMA.search(line):
                remedy = "write a decimal point, or a space after commas"
                raise self._error(number, f"{comma[0][:24]!r} may be one number or two; {remedy}")
        as_bits = dtype.kind == "b" or (self.is_hex and dtype.kind == "f")
        kind, numbers = np.dtype(f"i{dtype.itemsize}") if as_bits else dtype, []
        for place, token in enumerate(self.distinct):
            try:
                numbers.append(_number(token, kind, self.is_hex, lenient))
            except ValueError as error:
                where = self._where(int(np.argmax(self.order == place)))
                raise ValueError(f"{self.path}, {where} has {token[:24]!r}: {error}") from None
        values = np.array(numbers, kind if kind.itemsize > 1 else np.int16)[self.order]
        return values.astype(kind).view(dtype) if as_bits else values

    def slack(self, values: Array) -> Array:
        """How far printing may have moved each float32: half of its last digit."""
        if all(_EXACT.fullmatch(token) for token in self.distinct):
            return np.zeros(values.shape)
        printed = [Decimal(token.rstrip("fF")).as_tuple() for token in self.distinct]
        finest = min(int(number.exponent) for number in printed)  # under %f
        digits = max(len(number.digits) for number in printed)  # under %g or %e
        last = np.floor(np.log10(np.abs(values, dtype=np.float64) + 1e-300)) + 1 - digits
        return np.asarray(10.0 ** np.maximum(last, finest) / 2)

    def _where(self, position: int) -> str:
        found = ((n, token) for n, line in self.lines.items() for token in _TOKEN.finditer(line))
        number, token = next(islice(found, position, None))
        return f"line {number}, column {token.start() + 1}"

    def miscount(self, wanted: int) -> str:
        which, position = "first extra" if self.order.size > wanted else "last", self.order.size - 1
        return f"; the {which} one is at {self._where(min(wanted, position))}" if self.lines else ""
