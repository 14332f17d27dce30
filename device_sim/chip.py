"""A simulated chip: firmware under QEMU, timed by instruction counts instead of the phone's estimated hop cost."""

import dataclasses
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from device_sim.clock import Clock
from device_sim.firmware import emulation
from device_sim.firmware.build import build_library, list_stage_names
from device_sim.firmware.interface import ERROR_NAMES
from device_sim.firmware.layout import BuildOptions
from device_sim.firmware.targets import TARGETS
from device_sim.profile import Profile, load_profile
from rtsv.audio.source import Block
from rtsv.errors import EnrolmentError, RtsvError
from rtsv.result import Result, Verdict
from rtsv.runtime.events import REASONS
from rtsv.runtime.exchange import export_compact
from rtsv.runtime.job import Window
from rtsv.runtime.programs import Purpose
from rtsv.scoring.thresholds import DEFAULT_FALSE_ACCEPT_RATE
from rtsv.storage.compact import decode_compact
from rtsv.storage.model import Model
from rtsv.storage.voiceprint import Voiceprint

type RunMetrics = dict[str, Any]
type FirmwareEvent = dict[str, Any]
_ENROLMENT_ERRORS = {
    "NO_SPEECH": "too little speech; talk for 20 s or more",
    "NOT_SPEECH": "this does not sound like one person speaking",
    "CLIPPED": "the speech is clipped; turn the input level down",
    "NOISY": "it is too noisy; move somewhere quieter or closer to the microphone",
    "TWO_PEOPLE": "this sounds like two people; record only the speaker",
}


class Chip:
    """Runs `model` as firmware for `target`. Timing settings that `profile` omits come from the target's profile."""

    def __init__(self, model: Model, target: str, profile: Profile, seed: int = 0) -> None:
        self._model, self._target, self._seed, target_profile = model, TARGETS[target], seed, load_profile(target)
        timing = {
            key: getattr(profile, key) or getattr(target_profile, key)
            for key in ("clock_mhz", "cycles_per_instruction")
        }
        self._profile = dataclasses.replace(profile, **timing)
        emulation.get_emulator_command(self._target)  # reports a missing emulator before the slow build

    def verify_speaker(
        self, name: str, voiceprint: Voiceprint, audio: Iterable[Block], false_accept_rate: float, window: Window
    ) -> tuple[Result, RunMetrics]:
        """Return the firmware's result for `audio` against `voiceprint`, and the run's metrics."""
        events, _, metrics = self._run_firmware(audio, export_compact(voiceprint), false_accept_rate, window)
        final_event, hop_seconds = events[-1], self._model.recipe.hop_seconds
        verdict = list(Verdict)[final_event["verdict"]]
        return Result(
            verdict,
            final_event["llr"],
            final_event["score"],
            name if verdict is Verdict.ACCEPT else None,
            final_event["speech_hops"] * hop_seconds,
            REASONS[final_event["reason"]],
            final_event["start_hop"] * hop_seconds,
            final_event["end_hop"] * hop_seconds,
            final_event["snr_db"],
            candidate=name if final_event["candidate"] >= 0 else None,
            probability=final_event["probability"],
        ), metrics

    def enrol_speaker(self, audio: Iterable[Block]) -> tuple[Voiceprint, RunMetrics]:
        """Return the voiceprint that the firmware enrols from `audio`, and the run's metrics."""
        _, compact_voiceprint, metrics = self._run_firmware(audio, b"", DEFAULT_FALSE_ACCEPT_RATE, "recent")
        return decode_compact(compact_voiceprint, self._model), metrics

    def _run_firmware(
        self, audio: Iterable[Block], voiceprint: bytes, false_accept_rate: float, window: Window
    ) -> tuple[list[FirmwareEvent], bytes, RunMetrics]:
        """Build and run the firmware, and return its events, the compact voiceprint and the run's metrics.

        It verifies against `voiceprint`, or enrols if `voiceprint` is empty.
        """
        stage_labels = list_stage_names(self._model, Purpose.SEARCH if voiceprint else Purpose.ENROL)
        with tempfile.TemporaryDirectory(prefix="rtsv-") as temporary_directory:
            with ((build_directory := Path(temporary_directory)) / "audio").open("wb") as file:
                for block in audio:
                    file.write(np.clip(np.rint(block.samples * 2**15), -(2**15), 2**15 - 1).astype("<i2").tobytes())
            (build_directory / "voiceprint").write_bytes(voiceprint)
            options = BuildOptions(1, self._model.recipe.sample_rate, false_accept_rate, window)
            build_library(self._model, options, self._target, build_directory)
            emulation.link_example(self._target, build_directory)
            arguments = ["verify" if voiceprint else "enrol", "audio", "voiceprint"]
            run = emulation.run_example(self._target, build_directory, arguments, len(stage_labels))
            compact_voiceprint = (build_directory / "voiceprint").read_bytes()
        self._check_memory_budget(run)
        if run.events and run.events[-1]["event"] == "error":
            if (error := ERROR_NAMES[-run.events[-1]["code"]]) in _ENROLMENT_ERRORS:
                raise EnrolmentError(_ENROLMENT_ERRORS[error])
            raise RtsvError(f"the firmware failed at its {run.events[-1]['what']}, with RTSV_{error}")
        sizes = {key: getattr(run, key) for key in ("flash_bytes", "ram_bytes", "stack_bytes")}
        metrics = {
            "profile": self._profile.name,
            "target": self._target.name,
            **sizes,
            **self._estimate_timing(run, stage_labels),
        }
        return run.events, compact_voiceprint, metrics

    def _check_memory_budget(self, run: emulation.EmulationResult) -> None:
        """Raise `RtsvError` if `run` needs more RAM or flash than the profile has."""
        profile = self._profile
        requirements = {
            "memory": (run.ram_bytes + run.flash_bytes * (not profile.flash), profile.memory),
            "flash": (run.flash_bytes, profile.flash),
        }
        for kind, (required_bytes, available_bytes) in requirements.items():
            if available_bytes and required_bytes > available_bytes:
                raise RtsvError(
                    f"this needs {required_bytes:,} bytes of {kind}, and {profile.name} has {available_bytes:,}"
                )

    def _estimate_timing(self, run: emulation.EmulationResult, stage_labels: list[str]) -> RunMetrics:
        if run.instructions is None or not len(run.instructions):
            return {"instructions_per_second": None, "worst_hop_instructions": None}
        profile, recipe, hop_instructions = self._profile, self._model.recipe, run.instructions.sum(1)
        hop_costs = hop_instructions * profile.cycles_per_instruction / (1e6 * profile.clock_mhz)
        clock, silent_hop = Clock(profile, recipe.hop_seconds, self._seed), Block(np.zeros(recipe.hop, np.float32))
        dropped_samples = sum(
            block.gap for block in clock.simulate_queue([silent_hop] * len(hop_costs), hop_costs.tolist())
        )
        return {
            "instructions_per_second": round(hop_instructions.mean() / recipe.hop_seconds),
            "mean_hop_instructions": round(hop_instructions.mean()),
            "worst_hop_instructions": round(hop_instructions.max()),
            "stages": {
                name: {"mean": round(counts.mean()), "worst": round(counts.max())}
                for name, counts in zip(stage_labels, run.instructions.T, strict=True)
            },
            "clock_mhz": profile.clock_mhz,
            "cycles_per_instruction": profile.cycles_per_instruction,
            "estimated_cpu_load": round(hop_costs.mean() / recipe.hop_seconds, 4),
            "hops": len(hop_costs),
            "longest_queue": clock.max_queue_length,
            "missed_deadlines": clock.missed_deadlines,
            "dropped_hops": dropped_samples // recipe.hop,
        }
