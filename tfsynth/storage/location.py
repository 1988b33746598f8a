"""URLs that hold a password, a token or a signature, which nothing may show or store."""

import re
from typing import Any
from urllib.parse import unquote

STARS = "***"
WEB_SCHEMES = ("http", "https")

_USER = re.compile(r"(?<=://)(?P<name>[^:/?#]*)(?::(?P<password>[^@]*(?:@[^@/?#]*)*))?@")
_PORT_AND_PATH = re.compile(r"\d*[/?#]")
_OPTION = re.compile(r"(?<=[?&;#])(?P<name>[^=?&;#/]+)=(?P<value>\{[^}]*\}|[^&;]+)")
_SECRET_NAME = re.compile(r"passw|passphrase|^pass$|pwd|secret|token|sig|key|credential|odbc_conn")
# A database's driver documents its options, but a web server may call a token anything.
_WEB_SECRET_NAME = re.compile(r"auth|code|hash|hmac|jwt|pass|policy|sas|session|ticket")
_TOKEN_LENGTH = 16


class Location(str):
    """A URL that reads as text with stars for its secrets, so it is safe to show and to store.

    Only ``revealed`` gives the secrets, for the client that sends them. A pickle holds them too,
    since a worker needs them. The functions of ``storage`` pass them on, and those of ``str``
    drop them.

    >>> url = Location("https://ann:s3cret@host:8443/ann@lab.csv?token=x&v=2")
    >>> f"{url} is missing"
    'https://ann:***@host:8443/ann@lab.csv?token=***&v=2 is missing'
    >>> revealed(url)
    'https://ann:s3cret@host:8443/ann@lab.csv?token=x&v=2'
    """

    url: str

    def __new__(cls, url: str) -> "Location":
        location = super().__new__(cls, redacted(url))
        location.url = revealed(url)
        return location

    def __str__(self) -> "Location":
        return self

    # What looks like a secret may also be what tells two files apart.
    def __eq__(self, other: object) -> bool:
        return isinstance(other, str) and self.url == revealed(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __hash__(self) -> int:
        return hash(self.url)

    def __reduce__(self) -> tuple[Any, ...]:
        return Location, (self.url,)


def protected(text: str) -> str:
    """A ``Location`` if the text holds a secret, or else the text itself."""
    return Location(text) if _secrets(revealed(text)) else text


def revealed(text: str) -> str:
    """The text with its secrets."""
    return text.url if isinstance(text, Location) else text


def redacted(text: str) -> str:
    """Plain text with stars for its secrets, which not even a pickle of it holds."""
    text = revealed(text)
    for start, stop in reversed(_secrets(text)):
        text = text[:start] + STARS + text[stop:]
    return text


def lacks_secrets(text: str) -> bool:
    """Whether the URL itself has stars where a secret was, as one from a recipe has."""
    url = revealed(text)
    return any(url[start:stop] == STARS for start, stop in _secrets(url))


def scrubbed(message: str, location: str) -> str:
    """A client's message about this location, without the location's secrets."""
    url = revealed(location)
    message = message.replace(url, redacted(url))
    for start, stop in _secrets(url):
        for secret in (url[start:stop], unquote(url[start:stop])):
            message = re.sub(rf"(?<!\w){re.escape(secret)}(?!\w)", STARS, message)
    return message


def _secrets(url: str) -> list[tuple[int, int]]:
    """Where each secret starts and stops, in order."""
    if "://" not in url:
        return []
    spans = []
    if user := _USER.search(url):
        scheme = re.split(r"[^\w+.-]", url[: user.start() - len("://")])[-1].lower()
        if user["password"] and not _is_port_and_path(scheme, user["password"]):
            spans.append(user.span("password"))
        elif user["name"] and not user["password"] and scheme in WEB_SCHEMES:
            spans.append(user.span("name"))  # With no password, it is a token.
    on_the_web = re.search(r"https?://", url, re.IGNORECASE)
    for option in _OPTION.finditer(url, spans[0][1] if spans else 0):
        name, is_long = option["name"].lower(), len(option["value"]) >= _TOKEN_LENGTH
        if _SECRET_NAME.search(name) or (on_the_web and (is_long or _WEB_SECRET_NAME.search(name))):
            spans.append(option.span("value"))
    return spans


def _is_port_and_path(scheme: str, text: str) -> bool:
    """In host:8443/ann@lab.csv it is. A database's driver would take it for a password."""
    if not _PORT_AND_PATH.match(text):
        return False
    import fsspec

    return scheme in fsspec.available_protocols()
