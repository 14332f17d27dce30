"""Query parameters. One declaration serves both parsing and the OpenAPI document."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import click
from aiohttp import web

from rtsv.audio.raw import DEFAULT_FORMAT, FORMATS
from rtsv.errors import RtsvError
from rtsv.server.tasks import Json

_JSON_TYPES = {"text": "string", "choice": "string", "integer": "integer", "float": "number", "boolean": "boolean"}


class Parameter(NamedTuple):
    name: str
    value_type: Any  # a click parameter type
    description: str
    default: Any = None
    required: bool = False
    repeatable: bool = False

    def parse_values(self, texts: Sequence[str]) -> Any:
        if self.required and not texts:
            raise RtsvError(f"the parameter {self.name} is missing", code="invalid_parameter")
        if len(texts) > 1 and not self.repeatable:
            raise RtsvError(f"the parameter {self.name} is given more than once", code="invalid_parameter")
        try:
            values = [self.value_type.convert(text, None, None) for text in texts]
        except click.BadParameter as error:
            raise RtsvError(f"the parameter {self.name}: {error.message}", code="invalid_parameter") from None
        return values if self.repeatable else next(iter(values), self.default)

    def to_openapi(self) -> Json:
        schema: Json = {"type": _JSON_TYPES[self.value_type.name]}
        schema |= {"enum": list(self.value_type.choices)} if isinstance(self.value_type, click.Choice) else {}
        schema |= {} if self.default is None else {"default": self.default}
        schema = {"type": "array", "items": schema} if self.repeatable else schema
        return {
            "name": self.name,
            "in": "query",
            "description": self.description,
            "required": self.required,
            "schema": schema,
        }


def parse_parameters(items: Collection[tuple[str, str]], parameters: Sequence[Parameter]) -> Json:
    """Return the value of each of `parameters` in `items`, which are pairs of a name and a text.

    Unknown parameters are errors, so that a misspelled `name` cannot turn verification into identification.
    """
    known_names = [parameter.name for parameter in parameters]
    if unknown_names := [name for name, _ in items if name not in (*known_names, "token")]:
        raise RtsvError(
            f"there is no parameter {unknown_names[0][:40]!r} here; "
            f"the parameters are {', '.join(known_names) or 'none'}",
            code="unknown_parameter",
        )
    return {
        parameter.name: parameter.parse_values([text for name, text in items if name == parameter.name])
        for parameter in parameters
    }


def parse_query(request: web.Request, parameters: Sequence[Parameter]) -> Json:
    return parse_parameters(request.query.items(), parameters)


def declare_flag(name: str, description: str) -> Parameter:
    return Parameter(name, click.BOOL, description, False)


NAME = Parameter("name", click.STRING, "The speaker.", required=True)
REPLACE = declare_flag("replace", "Start this name's voiceprint over.")
FORCE = declare_flag("force", "Even if it sounds like two people, or like someone else.")
FALSE_ACCEPT_RATE = Parameter("false_accept_rate", click.FLOAT, "How often a stranger may be accepted; 0.01 means 1%.")
AUDIO = (
    Parameter("rate", click.INT, "The audio is raw PCM at this sample rate."),
    Parameter("format", click.Choice(list(FORMATS), case_sensitive=False), "Of raw PCM.", DEFAULT_FORMAT),
    Parameter("channels", click.INT, "Of raw PCM.", 1),
    Parameter("channel", click.INT, "Use this channel alone, counted from 1."),
)
