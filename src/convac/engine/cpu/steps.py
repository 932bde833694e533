"""The order in which a pass works through one segment."""

from collections.abc import Container, Sequence

from convac.engine.cpu import records as r
from convac.engine.cpu.graph import Node
from convac.engine.cpu.segments import Segment

Instruction = tuple[int, Node]
"""An action, and the operation that it concerns."""


def forward_steps(segment: Segment) -> list[Instruction]:
    """Compute each value in turn. A matrix is prepared just before its first use."""
    return _with_preparation([(r.COMPUTE, node) for node in segment])


def weighed_by_draw(node: Node) -> Sequence[Node]:
    """Return the values that a draw reads at an operation: a sum's summands, and a merge's own."""
    if node.matrix is None:
        return ()
    return (node, *node.operands) if node.kind == r.MERGE else node.operands


def backward_steps(segment: Segment, stored: Container[Node], draws: bool) -> list[Instruction]:
    """Differentiate in reverse. A value that was not stored is computed again when first needed.

    A matrix's gradient is cleared before its first addition, and finished after its last. A pass
    that `draws` has no gradients, and needs fewer values.
    """
    position = {node: number for number, node in enumerate(segment)}
    last_user = {node.matrix: node for node in segment}
    first_user = {node.matrix: node for node in reversed(segment)}
    steps: list[Instruction] = []
    computed: set[Node] = set()
    for node in reversed(segment):
        missing, pending = [], [*weighed_by_draw(node)] if draws else [node, *node.operands]
        while pending:
            if (each := pending.pop()) not in computed and each not in stored:
                computed.add(each)
                missing.append(each)
                pending += each.operands
        steps += [(r.COMPUTE, each) for each in sorted(missing, key=position.__getitem__)]
        sums_gradient = node.matrix is not None and not draws
        if sums_gradient and last_user[node.matrix] is node:
            steps.append((r.CLEAR, node))
        steps.append((r.DIFFERENTIATE, node))
        if sums_gradient and first_user[node.matrix] is node:
            steps.append((r.FINISH, node))
    return _with_preparation(steps)


def _with_preparation(given: list[Instruction]) -> list[Instruction]:
    steps: list[Instruction] = []
    prepared: set[int | None] = {None}
    for step in given:
        if (node := step[1]).matrix not in prepared:
            prepared.add(node.matrix)
            steps.append((r.PREPARE, node))
        steps.append(step)
    return steps
