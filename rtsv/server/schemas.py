"""OpenAPI schemas of the HTTP API's requests and responses."""

from rtsv.result import Verdict
from rtsv.server.tasks import Json

_STRING, _NUMBER, _INTEGER, _BOOLEAN = ({"type": json_type} for json_type in ("string", "number", "integer", "boolean"))
_NULLABLE_STRING = {"type": ["string", "null"]}
_FILE = {"type": "string", "format": "binary"}


def _describe_object(**properties: Json) -> Json:
    return {"type": "object", "properties": properties}


def _describe_array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _reference_schema(name: str) -> Json:
    return {"$ref": f"#/components/schemas/{name}"}


_RESULT_PROPERTIES: dict[str, Json] = {
    "verdict": {**_STRING, "enum": [verdict.value for verdict in Verdict]},
    **dict.fromkeys(("name", "candidate", "reason", "language"), _NULLABLE_STRING),
    **dict.fromkeys(
        ("llr", "score", "probability", "speech_seconds", "start_seconds", "end_seconds", "snr_db"), _NUMBER
    ),
}
SCHEMAS = {
    "Error": _describe_object(error=_STRING, code=_STRING, details={"type": "object"}),
    "Result": _describe_object(**_RESULT_PROPERTIES, llrs={"type": "object", "additionalProperties": _NUMBER}),
    "Segments": _describe_object(segments=_describe_array(_reference_schema("Result"))),
    "Embeddings": _describe_object(model_id=_STRING, embeddings=_describe_array(_describe_array(_NUMBER))),
    "Turns": _describe_object(
        turns=_describe_array(
            _describe_object(start_seconds=_NUMBER, end_seconds=_NUMBER, label=_STRING, name=_NULLABLE_STRING)
        ),
        transcript=_NULLABLE_STRING,
    ),
    "Speaker": _describe_object(
        **dict.fromkeys(("name", "model", "model_id"), _STRING),
        **dict.fromkeys(("confirmed", "enrol_again"), _BOOLEAN),
        speech_seconds=_NUMBER,
        sessions=_INTEGER,
        undo_count=_INTEGER,
        warning=_NULLABLE_STRING,
        left_out=_describe_array(_NULLABLE_STRING),
    ),
    "Speakers": _describe_object(
        speakers=_describe_array(_reference_schema("Speaker")), faults=_describe_array(_STRING)
    ),
    "Commands": _describe_object(
        commands=_describe_array(
            _describe_object(
                **_RESULT_PROPERTIES, id=_INTEGER, time=_NUMBER, assigned=_NULLABLE_STRING, assignable=_BOOLEAN
            )
        )
    ),
}
FILES_REQUEST_BODY = {
    "required": True,
    "content": {
        "application/octet-stream": {"schema": _FILE},
        "multipart/form-data": {"schema": _describe_object(file=_describe_array(_FILE))},
    },
}


def describe_response(description: str, schema: str | None) -> Json:
    return {
        "description": description,
        **({"content": {"application/json": {"schema": _reference_schema(schema)}}} if schema else {}),
    }
