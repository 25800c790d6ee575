"""How a batch ends, and the one error that Laneway shows to people."""

from enum import StrEnum


class State(StrEnum):
    RUNNING = "running"
    COMPLETED = "completed"
    FAILED = "failed"
    REJECTED = "rejected"
    NEEDS_HUMAN = "needs_human"
    BUDGET_STOPPED = "budget_stopped"
    AWAITING_LANES = "awaiting_lanes"
    INTERRUPTED = "interrupted"

    @property
    def exit_status(self) -> int:
        return _EXIT_STATUSES[self]


_EXIT_STATUSES = {
    State.RUNNING: 0,
    State.COMPLETED: 0,
    State.FAILED: 1,
    State.REJECTED: 2,
    State.NEEDS_HUMAN: 3,
    State.BUDGET_STOPPED: 4,
    State.AWAITING_LANES: 5,
    State.INTERRUPTED: 130,
}


class Reason(StrEnum):
    CHILDREN_PARKED = "children_parked"
    FINAL_CHECK_FAILED = "final_check_failed"
    BASE_BROKEN = "base_broken"
    LINEAGE_BROKEN = "batch_head_lineage_broken"
    COMMIT_NOT_CARRIED = "commit_not_carried"
    BRANCH_NOT_LANDED = "branch_not_landed"
    BRANCH_CHECKED_OUT = "batch_branch_checked_out"
    PLAN_INVALID = "plan_invalid"
    PLAN_CHANGED = "plan_changed"
    SETTINGS_INVALID = "settings_invalid"
    NOT_AUTHORIZED = "not_authorized"
    DIRTY_TREE = "dirty_tree"
    BRANCH_EXISTS = "branch_exists"
    BATCH_ACTIVE = "batch_active"
    HOST_UNAVAILABLE = "host_unavailable"
    CLUSTER_UNAVAILABLE = "cluster_unavailable"
    REPOSITORY_UNSUPPORTED = "repository_unsupported"
    STATE_CORRUPT = "state_corrupt"
    IO_ERROR = "io_error"
    BUDGET_REACHED = "budget_reached"
    INVALID_REQUEST = "invalid_request"
    INTERNAL_ERROR = "internal_error"


class Refusal(Exception):
    """Laneway will not or cannot go on. With the state `rejected`, nothing was written."""

    def __init__(
        self, reason: Reason | None, detail: str, recovery_action: str, *, state: State = State.REJECTED
    ) -> None:
        super().__init__(detail)
        self.reason = reason
        self.detail = detail
        self.recovery_action = recovery_action
        self.state = state
