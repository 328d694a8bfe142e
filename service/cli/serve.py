"""`tosaq serve` and `tosaq worker`."""

import argparse

from pydantic import ValidationError

from service.cli.flags import add_fields, given_fields
from service.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_fields(parser, Settings, "settings, each also a variable such as TOSAQ_DATA_DIR")


def run(arguments: argparse.Namespace) -> None:
    try:
        settings = Settings(**given_fields(arguments, Settings))
    except ValidationError as error:
        arguments.usage_error("; ".join(f"{e['loc'][0]}: {e['msg']}" for e in error.errors()))
    from service import server

    (server.serve if arguments.command == "serve" else server.work)(settings)
