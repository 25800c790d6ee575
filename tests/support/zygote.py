"""What the fork server imports and builds once, so that no command has to."""

import contextlib
import importlib
from typing import get_args

import coordinator.batch.events
import kernel.events
from kernel.audit import AuditRecord, Receipt
from kernel.eventlog import from_plain
from lanes import prompts

for module in (
    "coordinator.api",
    "coordinator.cli.run",
    "coordinator.cli.main",
    "coordinator.pull_request.feedback",
    "coordinator.pull_request.publish",
    "coordinator.views.terminal.watch",
    "httpcore",
    "lanes.git.libgit",
    "pytest",
):
    importlib.import_module(module)

for kind in (*get_args(coordinator.batch.events.Event), *get_args(kernel.events.Event), AuditRecord, Receipt):
    with contextlib.suppress(ValueError):
        from_plain(kind, {})

for name in ("executor.md", "reviewer.md"):
    prompts._TEMPLATES.get_template(name)
