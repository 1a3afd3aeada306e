"""Finds the keys of known services by the rules of detect-secrets. Only its patterns are used, so nothing is sent."""

import functools
import importlib
import re
from collections.abc import Iterator

from ringlab.node.secret_names import looks_random

# Its other rules take ordinary words and checksums for keys, or match only the line that announces one.
_DETECTORS = {
    "aws": "AWSKeyDetector",
    "azure_storage_key": "AzureStorageKeyDetector",
    "discord": "DiscordBotTokenDetector",
    "github_token": "GitHubTokenDetector",
    "gitlab_token": "GitLabTokenDetector",
    "jwt": "JwtTokenDetector",
    "mailchimp": "MailchimpDetector",
    "openai": "OpenAIDetector",
    "pypi_token": "PypiTokenDetector",
    "sendgrid": "SendGridDetector",
    "slack": "SlackDetector",
    "square_oauth": "SquareOAuthDetector",
    "stripe": "StripeDetector",
    "telegram_token": "TelegramBotTokenDetector",
    "twilio": "TwilioKeyDetector",
}
_LONG_WORD = re.compile(r"[\w.:+/=-]{20,}", re.ASCII)
_REST_OF_KEY = re.compile(r"[\w.-]*", re.ASCII)
_CHECKSUM = re.compile(r"(?<![\w-])[0-9a-f]{12,}(?![\w-])")
_MAX_WORD_LENGTH = 8192


@functools.cache
def _rules() -> list[re.Pattern[str]]:
    modules = {name: importlib.import_module(f"detect_secrets.plugins.{name}") for name in _DETECTORS}
    return [rule for name, detector in _DETECTORS.items() for rule in getattr(modules[name], detector)().denylist]


def vendor_keys(text: str) -> Iterator[tuple[int, int]]:
    """Yield where each key starts and ends. The library is slow to import, and most texts have no word worth it."""
    for word in _LONG_WORD.finditer(text):
        if len(word[0]) > _MAX_WORD_LENGTH or not _could_be_key(word[0]):
            continue
        for match in (match for rule in _rules() for match in rule.finditer(word[0])):
            rest = _REST_OF_KEY.match(word[0], match.end())  # Some rules match only the start of a key.
            if rest and not word[0][: match.start()][-1:].isalnum():
                yield word.start() + match.start(), word.start() + rest.end()


def _could_be_key(word: str) -> bool:
    return bool(re.search(r"\d", word) or not word.islower()) and looks_random(_CHECKSUM.sub("", word))
