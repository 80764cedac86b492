"""The primitives that a kernel can use besides arithmetic.

The Python versions define their meaning, and the LLVM versions are what runs. A mask has one bit
for each byte of a window. The lowest bit is for the first byte.
"""

from collections.abc import Callable, Iterable
from typing import Protocol, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., int])


class _Array(Protocol):
    """Any flat buffer. A kernel's annotation says how wide it takes the elements to be."""

    def __len__(self) -> int: ...
    def __getitem__(self, at: int, /) -> int: ...
    def __setitem__(self, at: int, value: int, /) -> None: ...


class Bytes(_Array, Protocol): ...


class Offsets(_Array, Protocol): ...


class Longs(_Array, Protocol): ...


ELEMENT_BITS: dict[object, int] = {Bytes: 8, Offsets: 32, Longs: 64}
WIDTH = 32
CALLED: set[Callable[..., int]] = set()


def apart(function: _Function) -> _Function:
    """Marks a function that is not inlined, which shortens compilation."""
    CALLED.add(function)
    return function


def window(data: Bytes, at: int) -> bytes:
    """The window of bytes at `at`, padded with zeros beyond the data."""
    return bytes(data[n] if at >= 0 and n < len(data) else 0 for n in range(at, at + WIDTH))


def put(data: Bytes, at: int, content: bytes) -> int:
    for n, byte in enumerate(content):
        data[at + n] = byte
    return 0


def equal(content: bytes, byte: int) -> int:
    return _mask(each == byte for each in content)


def below(content: bytes, byte: int) -> int:
    return _mask(each < byte for each in content)


def unlike(one: bytes, other: bytes) -> int:
    return _mask(a != b for a, b in zip(one, other, strict=True))


def first(mask: int) -> int:
    """The index of the lowest set bit, or 64 if there is none."""
    return (mask & -mask).bit_length() - 1 if mask else 64


def _mask(truths: Iterable[bool]) -> int:
    return sum(truth << n for n, truth in enumerate(truths))


WINDOW = f"<{WIDTH} x i8>"
_SPREAD = f"""
  %narrow = trunc i64 %byte to i8
  %lone = insertelement {WINDOW} poison, i8 %narrow, i64 0
  %other = shufflevector {WINDOW} %lone, {WINDOW} poison, <{WIDTH} x i32> zeroinitializer"""


def _comparison(name: str, second: str, before: str, predicate: str) -> str:
    return f"""
define internal {{i64, i1}} @{name}({WINDOW} %one, {second}) alwaysinline {{{before}
  %truths = icmp {predicate} {WINDOW} %one, %other
  %bits = bitcast <{WIDTH} x i1> %truths to i{WIDTH}
  %mask = zext i{WIDTH} %bits to i64
  %result = insertvalue {{i64, i1}} zeroinitializer, i64 %mask, 0
  ret {{i64, i1}} %result
}}"""


# Like a translated function, each returns its value and whether an index was out of range.
LLVM = f"""
define internal void @copy_rest(ptr %spare, ptr %data, i64 %size, i64 %at) noinline cold {{
  store {WINDOW} zeroinitializer, ptr %spare, align 1
  %inside = icmp ult i64 %at, %size
  %left = sub i64 %size, %at
  %count = select i1 %inside, i64 %left, i64 0
  %from = getelementptr i8, ptr %data, i64 %at
  call void @llvm.memcpy.p0.p0.i64(ptr %spare, ptr %from, i64 %count, i1 false)
  ret void
}}
define internal i1 @has_room(i64 %size, i64 %at) alwaysinline {{
  %places = call i64 @llvm.usub.sat.i64(i64 %size, i64 {WIDTH - 1})
  %fits = icmp ult i64 %at, %places
  ret i1 %fits
}}
define internal {{{WINDOW}, i1}} @window(ptr %data, i64 %size, i64 %at) alwaysinline {{
start:
  %spare = alloca {WINDOW}, align 1
  %place = getelementptr i8, ptr %data, i64 %at
  %fits = call i1 @has_room(i64 %size, i64 %at)
  br i1 %fits, label %load, label %pad
pad:
  call void @copy_rest(ptr %spare, ptr %data, i64 %size, i64 %at)
  br label %load
load:
  %from = phi ptr [%place, %start], [%spare, %pad]
  %content = load {WINDOW}, ptr %from, align 1
  %result = insertvalue {{{WINDOW}, i1}} zeroinitializer, {WINDOW} %content, 0
  ret {{{WINDOW}, i1}} %result
}}
define internal {{i64, i1}} @put(ptr %data, i64 %size, i64 %at, {WINDOW} %content) alwaysinline {{
  %fits = call i1 @has_room(i64 %size, i64 %at)
  br i1 %fits, label %store, label %fault
store:
  %place = getelementptr i8, ptr %data, i64 %at
  store {WINDOW} %content, ptr %place, align 1
  ret {{i64, i1}} zeroinitializer
fault:
  ret {{i64, i1}} {{i64 0, i1 true}}
}}
define internal {{i64, i1}} @first(i64 %mask) alwaysinline {{
  %place = call i64 @llvm.cttz.i64(i64 %mask, i1 false)
  %result = insertvalue {{i64, i1}} zeroinitializer, i64 %place, 0
  ret {{i64, i1}} %result
}}
{_comparison("equal", "i64 %byte", _SPREAD, "eq")}
{_comparison("below", "i64 %byte", _SPREAD, "ult")}
{_comparison("unlike", f"{WINDOW} %other", "", "ne")}
"""
