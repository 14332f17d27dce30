"""A compiled program bound to the memory of one stream."""

import functools
from collections.abc import Callable

import numpy as np

from rtsv.execution.manifest import Manifest, MemoryBlock
from rtsv.execution.memory import HEAP, Allocator
from rtsv.execution.program import Program
from rtsv.kernel.records import ALIGNMENT, Floats, Records, RecordType, aligned_zeros, as_words


def _get_stage_sizes(block_type: RecordType) -> dict[str, int]:
    """Return the bytes of a block by stage. An empty block still takes one cache line, charged to the driver."""
    return {name: block_type[name].itemsize for name in block_type.names or ()} or {"driver": ALIGNMENT}


def _allocate_input(manifest: Manifest, memory: Allocator, name: str, records: Records | None) -> Records:
    """Return the caller's `records` as the shared record `name` in `memory`, or no rows if no kernel receives it."""
    record_type, is_per_speaker = manifest.records[name], name == "templates"
    if name not in manifest.used_records:
        return np.zeros(0, record_type)
    if records is None:
        records = aligned_zeros(0 if is_per_speaker else 1, record_type)
    contents = records.view(np.uint8)
    return memory.allocate_constant(contents, {"speakers" if is_per_speaker else name: len(contents)}).view(record_type)


class Executor:
    """Runs `program` over the hops of one stream. `state` has a field for each stage, and one for the evidence.

    `run_words(words)` and `run_table(table_rows, words)` are for hot paths. They take hops as C-contiguous rows of
    float32 words, and do not check their arguments.
    """

    def __init__(
        self,
        program: Program,
        search: Records | None = None,
        templates: Records | None = None,
        memory: Allocator = HEAP,
        summary: Records | None = None,
    ) -> None:
        self.program, manifest = program, program.manifest
        self.search = _allocate_input(manifest, memory, "search", search)
        self.templates = _allocate_input(manifest, memory, "templates", templates)
        trial_type = manifest.records["trials"]
        speaker_count = len(templates) if templates is not None and "trials" in manifest.used_records else 0
        # The table holds only addresses, so these references keep the blocks alive.
        self._blocks = {
            MemoryBlock.SEARCH: self.search,
            MemoryBlock.TEMPLATES: self.templates,
            MemoryBlock.STATE: memory.allocate_zeros(_get_stage_sizes(manifest.state_type)),
            MemoryBlock.TRIALS: memory.allocate_zeros({"speakers": speaker_count * trial_type.itemsize}),
            MemoryBlock.PARAMS: memory.allocate_constant(program.params_block, _get_stage_sizes(manifest.params_type)),
            MemoryBlock.SUMMARY: _allocate_input(manifest, memory, "summary", summary),
        }
        self.state = self._blocks[MemoryBlock.STATE].view(manifest.state_type)[0]
        self.trials: Records = self._blocks[MemoryBlock.TRIALS].view(trial_type)

        table = program.build_table({block: array.ctypes.data for block, array in self._blocks.items()})
        table_bytes = memory.allocate_constant(table.reshape(-1).view(np.uint8), {"driver": table.nbytes})
        self.table = table_bytes.view(np.int64).reshape(table.shape)
        self.run_table = program.code.get_driver()
        self.run_words: Callable[[Floats], None] = functools.partial(self.run_table, self.table)
        vars(self.run_words)["blocks"] = self._blocks  # it may outlive the executor

    @property
    def evidence(self) -> np.void:
        evidence: np.void = self.state["evidence"]
        return evidence

    def run(self, hops: Records) -> None:
        """Run every stage over each of `hops`, in place."""
        words = as_words(hops)
        if not (words.flags.c_contiguous and words.flags.writeable):
            raise ValueError("hops must be a contiguous, writable array")
        self.run_words(words)

    def reset(self) -> None:
        """Zero the state and the trials, as at the start of a stream."""
        for block in (MemoryBlock.STATE, MemoryBlock.TRIALS):
            self._blocks[block][:] = 0
