"""What the engine raises. Every message says what happened and what to do next."""


class EngineError(Exception):
    """The base of every error here. `param` names the request field at fault, if there is one."""

    def __init__(self, message: str, param: str | None = None) -> None:
        super().__init__(message)
        self.message = message
        self.param = param


class InvalidRequestError(EngineError):
    """The request is malformed, or asks for something that cannot be done."""


class ContextLengthError(InvalidRequestError):
    """The prompt is longer than the model's context."""


class NotOwnerError(EngineError):
    """Only the owner may do this, and somebody else asked."""


class NotFoundError(EngineError):
    """No model or session has that name."""


class ModelError(EngineError):
    """The model's file is damaged, unsupported, or not a model of the kind asked for."""


class InsufficientMemoryError(EngineError):
    """The model does not fit in this device's memory."""


class BusyError(EngineError):
    """The queue is full. The same request may succeed later."""


class WorkerError(EngineError):
    """The model's process failed or was stopped. The next request starts a new one."""


class StoppedError(WorkerError):
    """Somebody ended the model's requests on purpose, so this one is not to be sent again."""


class StateError(EngineError):
    """The state folder cannot be written."""


class StateLockedError(StateError):
    """Another engine owns the state folder."""
