"""The JSON Schemas of what people write and programs read. Copies for editors are in `schemas/`."""

import json

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

from coordinator.batch.report import Report
from coordinator.readers.plan_tables import PlanFile
from coordinator.settings import Settings

_MODELS: dict[str, type] = {"plan": PlanFile, "settings": Settings, "report": Report}
NAMES = tuple(_MODELS)


def schema_text(name: str) -> str:
    schema = TypeAdapter(_MODELS[name]).json_schema()
    if name == "report":
        schema["required"] = list(schema["properties"])  # Every key is always there, if only as null.
    heading = {"$schema": GenerateJsonSchema.schema_dialect, "title": f"Laneway {name}"}
    return json.dumps(heading | schema | heading, indent=2) + "\n"
