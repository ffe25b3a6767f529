"""A .pte file's methods, constants and backends, by ExecuTorch's schema, program.fbs."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from keepwarm.engine.models.header import HeaderError
from keepwarm.engine.models.naming import printable
from keepwarm.engine.models.pte.flatbuffer import Buffer, Table

MAGIC, MAGIC_AT = b"ET12", 4
MOST_READS = 300_000  # for 30 layers, a listing takes 10,000
MOST_READS_OF_WHOLE = 5_000_000
MOST_DIMENSIONS = 16

# The numbers of the schema's fields.
PROGRAM_PLANS, PROGRAM_SEGMENTS = 1, 4
PLAN_NAME, PLAN_VALUES, PLAN_INPUTS, PLAN_OUTPUTS = 0, 2, 3, 4
PLAN_OPERATORS, PLAN_DELEGATES, PLAN_ARENAS = 6, 7, 8
VALUE_KIND, VALUE = 0, 1
TENSOR_TYPE, TENSOR_SIZES, TENSOR_DYNAMISM, TENSOR_EXTRA = 0, 2, 8, 9
EXTRA_NAME, EXTRA_LOCATION = 1, 2
SEGMENT_OFFSET, SEGMENT_SIZE = 0, 1

TENSOR_KIND = 5
NUMBER_KINDS = {2: "q", 3: "?", 4: "d"}
SCALAR_TYPES = {  # numpy's name, and the size
    0: ("uint8", 1),
    1: ("int8", 1),
    2: ("int16", 2),
    3: ("int32", 4),
    4: ("int64", 8),
    5: ("float16", 2),
    6: ("float32", 4),
    27: ("uint16", 2),
}


@dataclass(frozen=True)
class Tensor:
    """A value that is no tensor has no shape, and a type that numpy lacks has no name."""

    shape: tuple[int, ...] = ()  # its largest, if it is dynamic
    type: str = ""
    size: int = 0  # bytes
    dynamic: bool = False


@dataclass(frozen=True)
class Method:
    inputs: Sequence[Tensor]
    outputs: Sequence[Tensor]
    operators: frozenset[str]
    arena: int  # bytes that it works in, any cache of its own included
    buffers: Mapping[str, Tensor]  # those that it changes, if they were exported with their names


@dataclass(frozen=True)
class Program:
    methods: Mapping[str, Method]
    constants: Mapping[str, Sequence[float]]  # what the methods without inputs give
    backends: tuple[str, ...]
    size: int  # that the file should have

    def constant(self, name: str, default: float = 0) -> float:
        return next(iter(self.constants.get(name, ())), default)


def is_pte(start: bytes) -> bool:
    return start.startswith(MAGIC, MAGIC_AT)


def read_program(path: Path, whole: bool = False) -> Program:
    """Unless `whole`, the named buffers are not looked for among the thousands of values."""
    with path.open("rb", buffering=0) as file:
        buffer = Buffer(file, MOST_READS_OF_WHOLE if whole else MOST_READS)
        root = buffer.root()
        methods, constants, backends = {}, {}, set()
        for plan in root.tables(PROGRAM_PLANS):
            backends |= {printable(delegate.text(0)) for delegate in plan.tables(PLAN_DELEGATES)}
            if plan.numbers(PLAN_INPUTS, "i"):
                methods[plan.text(PLAN_NAME)] = read_method(plan, whole)
            else:
                constants[plan.text(PLAN_NAME)] = read_numbers(plan)
        return Program(methods, constants, tuple(sorted(backends)), expected_size(buffer, root))


def read_method(plan: Table, whole: bool) -> Method:
    return Method(
        inputs=[read_tensor(tensor_in(value)) for value in values_of(plan, PLAN_INPUTS)],
        outputs=[read_tensor(tensor_in(value)) for value in values_of(plan, PLAN_OUTPUTS)],
        operators=frozenset(operator.text(0) for operator in plan.tables(PLAN_OPERATORS)),
        arena=sum(max(0, size) for size in plan.numbers(PLAN_ARENAS, "q")),
        buffers=read_buffers(plan) if whole else {},
    )


def values_of(plan: Table, field: int) -> list[Table]:
    return [plan.table_at(PLAN_VALUES, index) for index in plan.numbers(field, "i")]


def tensor_in(value: Table) -> Table | None:
    return value.table(VALUE) if value.number(VALUE_KIND, "B") == TENSOR_KIND else None


def read_tensor(tensor: Table | None) -> Tensor:
    if tensor is None:
        return Tensor()
    shape = tensor.numbers(TENSOR_SIZES, "i")
    if len(shape) > MOST_DIMENSIONS or min(shape, default=0) < 0:
        raise HeaderError("has a damaged header (a tensor of an impossible shape)")
    name, size = SCALAR_TYPES.get(tensor.number(TENSOR_TYPE, "b"), ("", 0))
    return Tensor(shape, name, size * math.prod(shape), tensor.number(TENSOR_DYNAMISM, "b") != 0)


def read_buffers(plan: Table) -> dict[str, Tensor]:
    buffers = {}
    for tensor in filter(None, map(tensor_in, plan.tables(PLAN_VALUES))):
        extra = tensor.table(TENSOR_EXTRA)
        # A weight that is kept in another file has a name too.
        if extra and (name := extra.text(EXTRA_NAME)) and not extra.number(EXTRA_LOCATION, "b"):
            buffers[name] = read_tensor(tensor)
    return buffers


def read_numbers(plan: Table) -> list[float]:
    numbers = []
    for value in values_of(plan, PLAN_OUTPUTS):
        layout = NUMBER_KINDS.get(value.number(VALUE_KIND, "B"))
        if layout and (number := value.table(VALUE)):
            numbers.append(number.number(0, layout))
    return list(filter(math.isfinite, numbers))


def expected_size(buffer: Buffer, root: Table) -> int:
    """A second header follows the magic bytes in a file that has weights after its program."""
    magic, _, program_size, segments_start = buffer.unpack("4sIQQ", MAGIC_AT + len(MAGIC))
    if magic != b"eh00":
        return buffer.size
    segments = root.tables(PROGRAM_SEGMENTS)
    spans = ((s.number(SEGMENT_OFFSET, "Q"), s.number(SEGMENT_SIZE, "Q")) for s in segments)
    return int(max([program_size, *(segments_start + at + size for at, size in spans if size)]))
