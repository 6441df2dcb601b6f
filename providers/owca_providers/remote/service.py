"""What the providers behind a network service share."""

from __future__ import annotations

import os
import threading
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

from owca_plugin import Comparer, NotReady, Option, ProviderError, Throttled, TryAgain
from owca_plugin.forks import PerProcess
from owca_plugin.plugins.contracts import Secret, positive

CONNECT_SECONDS = 10
_LONGEST_QUOTE = 200


def key_option(help: str) -> Option:
    return Option(_key, None, help, secret=True)


def _key(value: Any) -> str:
    """An empty key is refused, since the environment's would be billed in its place."""
    key = value.strip() if isinstance(value, str) else ""
    if not (key and key.isascii() and key.isprintable()):
        raise ValueError
    return key


class Service(Comparer):
    """A provider whose service gives a score from 0 to 100%."""

    reads_tables = False
    concurrency, run_concurrency = 16, 4
    options: ClassVar[Mapping[str, Option]] = {
        "timeout": Option(positive, 30.0, "seconds to wait for a reply", changes_answers=False)
    }

    def convert(self, threshold: float) -> str:
        score = threshold / 100 if threshold > 1 else threshold
        return (
            f"Distances here are 1 - the service's score as a fraction, so a score of "
            f"{100 * score:g}% is {1 - score:.3g}"
        )


class HttpService(Service):
    """A service that speaks plain HTTP, with its address in the environment."""

    url_variable: ClassVar[str]
    default_url: ClassVar[str]
    key_variables: ClassVar[Mapping[str, str]]
    """For each option that is a key, the environment variable that stands in for it."""

    def __init__(self, options: Mapping[str, Any] | None = None, models: Path | None = None):
        super().__init__(options, models)
        self.url = (os.environ.get(self.url_variable, "").strip() or self.default_url).rstrip("/")
        self._read_keys()
        self._threads = PerProcess(threading.local)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle may end up in a file or a queue, so each process reads its own environment."""
        return vars(self) | {"keys": {}}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._read_keys()

    def version(self) -> str:
        """Another address may be another model, or a stand-in."""
        return self.url

    def check(self) -> None:
        if missing := [option for option, key in self.keys.items() if not key]:
            variables = " and ".join(self.key_variables[option] for option in missing)
            raise NotReady(
                f"{self.name} needs {variables} in the environment, or {' and '.join(missing)} "
                "among its options"
            )
        if not self.url.startswith(("http://", "https://")):
            raise NotReady(f"{self.url_variable} must start with http:// or https://")

    def post(self, route: str, **request: Any) -> tuple[int, dict[str, Any]]:
        """One request, and the status and JSON of its reply. Faults that pass are `TryAgain`."""
        import requests

        where = f"{self.name} at {urlsplit(self.url).hostname}"
        # The library's messages can hold the URL or a header, so only their kind is passed on.
        try:
            reply = self._session().post(
                self.url + route,
                timeout=(CONNECT_SECONDS, self.settings["timeout"]),
                allow_redirects=False,  # a redirect would take the keys to another host
                **request,
            )
        except (ValueError, requests.exceptions.SSLError) as error:
            kind = TryAgain if "EOF" in str(error) else ProviderError
            raise kind(f"can't talk to {where} ({type(error).__name__})") from None
        except requests.RequestException as error:
            raise TryAgain(f"can't reach {where} ({type(error).__name__})") from None
        status = reply.status_code
        if status == 429:
            raise Throttled(f"{where} is throttling requests")
        if status >= 500:
            raise TryAgain(f"{where} answered HTTP {status}")
        if 300 <= status < 400:
            raise ProviderError(
                f"{where} redirects, which isn't followed: check {self.url_variable}"
            )
        try:
            return status, dict(reply.json())
        except (ValueError, TypeError):
            kind = TryAgain if status == 200 else ProviderError
            raise kind(f"{where} answered HTTP {status} with no JSON") from None

    def glance(self, route: str, seconds: float) -> dict[str, Any]:
        """The JSON of a page that needs no key, or nothing if it can't be had at once."""
        import requests

        try:
            reply = self._session().get(self.url + route, timeout=seconds, allow_redirects=False)
            return dict(reply.json())
        except (requests.RequestException, ValueError, TypeError):
            return {}

    def quoted(self, text: object) -> str:
        """A service's own words, fit to show."""
        return self.redacted(" ".join(str(text).split()))[:_LONGEST_QUOTE]

    def _secrets(self) -> list[str]:
        return list(self.keys.values())

    def _read_keys(self) -> None:
        self.keys = {
            option: Secret(self.settings[option] or os.environ.get(variable, "").strip())
            for option, variable in self.key_variables.items()
        }

    def _session(self) -> Any:
        """This thread's own connections. Two processes on one socket get each other's replies."""
        import requests

        thread = self._threads.get()
        if not hasattr(thread, "session"):
            thread.session = requests.Session()
        return thread.session
