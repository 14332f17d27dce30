"""`rtsv embed` and `rtsv compare`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rtsv.cli import options, output
from rtsv.errors import RtsvError, prefix_errors

if TYPE_CHECKING:
    from rtsv.kernel.records import Floats


@click.command()
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option("--output", "-o", "output_path", type=options.FILE, help="Write a .npy matrix, with a row for each FILE.")
@options.combine_options(options.model, options.add_audio_input_options, options.as_json)
def embed(
    *, files: tuple[str, ...], output_path: Path | None, model: str | None, open_input: options.OpenAudio, as_json: bool
) -> int:
    """Print each FILE's speaker embedding, as a line such as [0.1,-0.2,...]."""
    options.check_output_path(output_path, inputs=files)
    if output_path and output_path.suffix != ".npy":
        raise RtsvError(f"{output_path}: the name of --output must end in .npy")
    import numpy as np

    from rtsv.diarization.blocks import load_neural_model
    from rtsv.diarization.embeddings import embed_source
    from rtsv.parallel import map_in_threads
    from rtsv.storage.container import open_private

    loaded_model, rows, exit_code = load_neural_model(model), [], 0

    def embed_file(file: str) -> Floats | RtsvError:
        try:
            return embed_source(loaded_model, open_input(file))
        except RtsvError as error:
            return error

    for file, vector in zip(files, map_in_threads(embed_file, files), strict=True):
        if isinstance(vector, RtsvError):
            if not as_json:  # a missing row would give each later one to the wrong file
                raise vector
            output.print_message(f"rtsv: error: {vector}")
            exit_code = output.EXIT_ERROR
        elif as_json:
            output.print_json({"file": file, "model_id": loaded_model.id, "embedding": vector.tolist()})
        elif not output_path:
            output.print_line(json.dumps(vector.tolist(), separators=(",", ":")))
        rows += [vector] if output_path else []
    if output_path and not exit_code:
        with prefix_errors(output_path), open(output_path, "wb", opener=open_private) as matrix_file:
            np.save(matrix_file, np.array(rows))
    return exit_code


@click.command()
@click.argument("files", metavar="FILE FILE", nargs=2)
@options.combine_options(options.model, options.false_accept_rate, options.add_audio_input_options, options.as_json)
def compare(
    *, files: tuple[str, str], model: str | None, false_accept_rate: float, open_input: options.OpenAudio, as_json: bool
) -> int:
    """Judge whether two files have the same speaker. Nothing is stored."""
    from rtsv import api

    result = api.compare(open_input(files[0]), open_input(files[1]), false_accept_rate=false_accept_rate, model=model)
    if as_json:
        output.print_json(result.as_json())
    else:
        output.print_line(output.format_result(result))
    return output.EXIT_CODES[result.verdict]
