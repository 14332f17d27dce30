"""The executor needs only a manifest and native code."""

import pickle
import subprocess
import sys

import numpy as np
import pytest

from rtsv.compiler.layout import ExternalFields
from rtsv.compiler.program import compile_stages
from rtsv.execution.executor import Executor
from rtsv.kernel.records import aligned_zeros
from rtsv.kernel.simd import broadcast
from rtsv.kernel.stage import Stage

EXTERNAL_FIELDS = ExternalFields([("value", "f4")])

# Implements the stage below, and the driver, with ctypes callbacks.
SCRIPT_WITHOUT_NUMBA = """
import ctypes, pickle, sys
from rtsv.execution.executor import Executor
from rtsv.execution.program import Program
from rtsv.execution.table import FIRST_ARGUMENT, KERNEL_ADDRESS
from rtsv.kernel.records import aligned_zeros, offset_of

manifest, params = pickle.load(sys.stdin.buffer)
Kernel, get_float = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 3), ctypes.c_float.from_address

@Kernel
def kernel(hop, params, state):
    get_float(state).value += get_float(params).value * get_float(hop).value
    get_float(hop + offset_of(manifest.records["hop"], "output")).value = get_float(state).value

def run_hops(table, words):
    for hop in words:
        for row in table.tolist():
            Kernel(row[KERNEL_ADDRESS])(hop.ctypes.data, *row[FIRST_ARGUMENT:][:2])

class CallbackCode:
    def get_kernel_address(self, kernel_index):
        return ctypes.cast(kernel, ctypes.c_void_p).value

    def get_driver(self):
        return run_hops

hops = aligned_zeros(3, manifest.records["hop"])
hops["value"] = 1, 2, 3
Executor(Program(manifest, CallbackCode(), params)).run(hops)
print(hops["output"].tolist(), [name for name in ("numba", "llvmlite", "rtsv.compiler") if name in sys.modules])
"""


def process_hop(hop, params, state):
    state.running_sum += params.gain * hop.value
    hop.output = state.running_sum


def compile_integrator():
    stage = Stage("integrator", process_hop, {"gain": np.float32(2)}, [("running_sum", "f4")], hop=[("output", "f4")])
    return compile_stages([stage], EXTERNAL_FIELDS)


def test_executors_of_one_program_have_separate_state_that_reset_clears():
    program = compile_integrator()
    first, second, hops = Executor(program), Executor(program), aligned_zeros(3, program.hop_type)
    hops["value"] = 1, 2, 3
    for executor, expected in ((first, [2, 6, 12]), (first, [14, 18, 24]), (second, [2, 6, 12])):
        executor.run(hops)
        assert hops["output"].tolist() == expected
    first.reset()
    first.run(hops)
    assert hops["output"].tolist() == [2, 6, 12]


def test_a_manifest_runs_with_other_native_code_without_importing_numba():
    program = compile_integrator()
    request = pickle.dumps((program.manifest, program.params))
    stdout = subprocess.check_output([sys.executable, "-c", SCRIPT_WITHOUT_NUMBA], input=request)
    assert stdout.strip() == b"[2.0, 6.0, 12.0] []"


def test_read_only_hops_are_rejected():
    program = compile_integrator()
    hops = aligned_zeros(1, program.hop_type)
    hops.flags.writeable = False
    with pytest.raises(ValueError, match="writable"):
        Executor(program).run(hops)


def test_a_kernel_must_take_the_hop_first():
    with pytest.raises(TypeError, match="must take hop"):
        compile_stages([Stage("invalid", lambda state, hop: None)], EXTERNAL_FIELDS)


def test_calling_an_intrinsic_from_python_raises():
    with pytest.raises(TypeError, match="only a compiled kernel"):
        broadcast(1.0)
