"""The `tosaq` command. Only the chosen command's module is imported, so --help is instant."""

import argparse
import errno
import importlib
import io
import os
import sys
from collections.abc import Sequence

# name: (module with `add_arguments(parser)` and `run(arguments)`, summary)
_COMMANDS = {
    "quantize": ("quantize", "Convert a model to integer TOSA, here or on a server."),
    "inspect": ("inspect", "Show a model's inputs and ops, what blocks it, and the data it needs."),
    "run": ("run", "Run a job's model.tosa on real values."),
    "serve": ("serve", "Start the API, the page and a pool of workers."),
    "worker": ("serve", "Start workers only, on a shared database and store."),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0, 1 if the work failed, or 130 after Ctrl-C. Bad usage exits with 2."""
    words = list(sys.argv[1:] if argv is None else argv)
    parser = argparse.ArgumentParser(
        "tosaq",
        description="Quantizes TensorFlow, TFLite and ONNX models to verified integer TOSA 1.0.",
        epilog="Start with: tosaq inspect MODEL",
    )
    parser.add_argument("--version", action="store_true", help="show the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name, (module_name, summary) in _COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f"service.cli.{module_name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run, usage_error=command.error)
    arguments = parser.parse_args(words)
    if arguments.version:
        from importlib.metadata import version

        print("tosaq", version("tosaq"))
        return 0
    if not arguments.command:
        parser.print_help(sys.stderr)
        parser.exit(2)
    return _run(arguments)


def _run(arguments: argparse.Namespace) -> int:
    from service.cli import terminal
    from tosaq import TosaqError

    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    if isinstance(sys.stdout, io.TextIOWrapper):  # a layer's name may be past the locale's letters
        sys.stdout.reconfigure(errors="backslashreplace")
    as_json = vars(arguments).get("json", False)
    try:
        arguments.run(arguments)
    except KeyboardInterrupt:
        return 130
    except TosaqError as error:
        terminal.show_failure(error, as_json=as_json)
        return 1
    except BrokenPipeError:  # such as `| head`; Python would complain again as it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except OSError as error:  # such as a full disk under the temporary folder
        place = f" ({error.filename})" if error.filename else ""
        detail = f"{error.strerror or error}{place}."
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            detail += " Make room for the results, and in TMPDIR for temporary files."
        terminal.show_failure(TosaqError("storage_failed", detail), as_json=as_json)
        return 1
    return 0
