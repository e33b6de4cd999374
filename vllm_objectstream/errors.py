"""The errors that a caller can cause, each with its HTTP status."""

from http import HTTPStatus


class ObjectStreamError(Exception):
    """The request is wrong, and changed nothing."""

    status = HTTPStatus.BAD_REQUEST


class BadMediaError(ObjectStreamError):
    """The bytes cannot be fetched, or are not a whole video or image."""


class UnauthorizedError(ObjectStreamError):
    status = HTTPStatus.UNAUTHORIZED


class NotFoundError(ObjectStreamError):
    status = HTTPStatus.NOT_FOUND


class ConflictError(ObjectStreamError):
    status = HTTPStatus.CONFLICT


class TooLargeError(ObjectStreamError):
    status = HTTPStatus.REQUEST_ENTITY_TOO_LARGE


class TooManyError(ObjectStreamError):
    status = HTTPStatus.TOO_MANY_REQUESTS


class StorageError(ObjectStreamError):
    status = HTTPStatus.INSUFFICIENT_STORAGE
