"""Remove database passwords from text that is printed, stored or uploaded."""

import re

# The password of a URL's user information, and a query parameter such as libpq's `sslpassword`.
_PASSWORD = re.compile(r"(://[^:/]*:).*(?=@)|([?&;]\w*(?:password|passwd|pwd)=)[^&;]*", re.I)


def redact_passwords(argument: str) -> str:
    """Return the command-line ``argument`` with ``***`` for each password of a URL in it."""
    return _PASSWORD.sub(r"\1\2***", argument)
