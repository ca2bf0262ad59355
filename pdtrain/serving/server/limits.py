"""What one request may hold, and the error that refuses it."""

from pdtrain.core.errors import InputError

MAX_HEAD_BYTES = 64 << 10  # the request line and the headers
MAX_BODY_BYTES = 8 << 20  # also with the shared values counted once for each row
MAX_ROWS = 10_000
REQUEST_SECONDS = 5  # from a request's first byte to its last
IDLE_SECONDS = 75  # longer than a load balancer's usual minute, so that it closes first


class RefusedRequest(InputError):
    """A request that gets another status than 400, which is that of any other InputError."""

    def __init__(self, status: int, reason: str, *headers: tuple[bytes, bytes]) -> None:
        super().__init__(reason)
        self.status, self.headers = status, headers


def require_rows_within_limit(rows: int) -> None:
    if rows > MAX_ROWS:
        raise RefusedRequest(
            413, f"the request has {rows:,} rows, and the limit is {MAX_ROWS:,}; send it in parts"
        )


def require_bytes_within_limit(size: int, what: str = "the body") -> None:
    if size > MAX_BODY_BYTES:
        raise RefusedRequest(
            413, f"{what} is over the limit of {MAX_BODY_BYTES >> 20} MiB; send fewer rows at once"
        )
