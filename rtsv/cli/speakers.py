"""`rtsv speakers`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rtsv.cli import options, output
from rtsv.errors import prefix_errors

if TYPE_CHECKING:
    from rtsv.storage.store import Store


@click.group(invoke_without_command=True)
@click.option("--store", metavar="DIR", help="Where voiceprints are kept.")
@options.as_json
@click.pass_context
def speakers(context: click.Context, /, **group_options: Any) -> Any:
    """List, rename, remove, export or import voiceprints."""
    context.default_map = {"list": {"as_json": group_options["as_json"]}}
    if context.invoked_subcommand is None:
        with list_speakers.make_context("list", [], context) as list_context:
            return list_speakers.invoke(list_context)
    return None


@speakers.command("list")
@options.store
@options.as_json
def list_speakers(*, store: Store, as_json: bool) -> int:
    """List who is enrolled."""
    voiceprints, errors = store.scan_voiceprints()
    for error in errors:
        output.print_message(f"rtsv: error: {error}")
    output.print_records([voiceprint.build_summary(name) for name, voiceprint in voiceprints.items()], as_json=as_json)
    if outdated := [name for name, voiceprint in voiceprints.items() if voiceprint.is_outdated]:
        output.print_message(f"{len(outdated)} of these would be recognised better if enrolled again, with --replace.")
    if not voiceprints and not errors:
        output.print_message("No one is enrolled yet. Start with `rtsv enroll NAME`.")
    return output.EXIT_ERROR if errors else 0


@speakers.command("remove")
@click.argument("name")
@options.store
def remove_speaker(*, name: str, store: Store) -> None:
    """Delete all that is kept of NAME."""
    del store[name]
    output.print_message(f"Removed {name}.")


@speakers.command("rename")
@click.argument("name")
@click.argument("new_name")
@options.store
def rename_speaker(*, name: str, new_name: str, store: Store) -> None:
    """Give NAME another name."""
    store.rename(name, new_name)
    output.print_message(f"{name} is now {new_name}.")


@speakers.command("undo")
@click.argument("name")
@options.store
def undo_addition(*, name: str, store: Store) -> None:
    """Take back the latest addition to NAME's voiceprint."""
    store.undo(name)
    output.print_message(f"{name} is back to {store[name].speech_seconds:.1f} s of speech.")


@speakers.command("export")
@click.argument("name")
@click.argument("file", type=options.FILE)
@click.option("--replace", is_flag=True, help="Overwrite FILE.")
@click.option("--compact", is_flag=True, help="Without its name and model, as firmware loads it.")
@options.store
def export_speaker(*, name: str, file: Path, replace: bool, compact: bool, store: Store) -> None:
    """Write NAME's voiceprint, with its model, to FILE."""
    from rtsv.storage.container import write_file

    options.check_output_path(file, replace=replace, inputs=store.list_voiceprint_files())
    if compact:
        from rtsv.runtime.exchange import export_compact

        write_file(file, export_compact(store[name]))
    else:
        write_file(file, store[name].to_bytes(name=name))
    output.print_message(f"Exported {name} to {file}. It is biometric data: keep it private.")


@speakers.command("import")
@click.argument("file", type=options.FILE)
@click.argument("name", required=False)
@click.option("--replace", is_flag=True, help="Overwrite a speaker of that name.")
@options.store
def import_speaker(*, file: Path, name: str | None, replace: bool, store: Store) -> None:
    """Add an exported voiceprint, under its own name or NAME."""
    from rtsv.runtime.exchange import read_export
    from rtsv.storage.container import read_file

    with prefix_errors(file):
        name, voiceprint = read_export(read_file(file), name, store)
    store.import_voiceprint(name, voiceprint, replace=replace)
    output.print_message(f"Imported {name}.")
