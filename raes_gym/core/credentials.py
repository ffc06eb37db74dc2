"""What a credential looks like, by its name or its text."""

import re

# Searched in a name as "_its_words_".
NAME = re.compile(
    r"password|passwd|passphrase|credential|_secrets?_$|^_token_$|_authorization_$"
    r"|^_(auth|pwd|cookies?)_$|_connection_string_$"
    r"|_(api|access|secret|private|ssh|licen[cs]e|auth|client|account|wandb|openai)_?keys?_"
    r"|_(api|access|auth|bearer|hf|hub|session|refresh|secret|security|oauth|jwt|github|bot|user)_?token_"
)
# These names also have harmless uses, as `pad_token` and `observation_key` do, so the value decides.
_VALUE_BY_NAME = {
    re.compile(r"_(token|pass|pw)_$"): re.compile(r"\A[\w+/=.:~-]{12,}\Z"),
    re.compile(r"_key_$|_secret_"): re.compile(r"\A(?=.*\d)(?=.*[A-Za-z])[A-Za-z0-9+/=-]{20,}\Z"),
}
_SETTING = r"(token|secret|password|passwd|pwd|api[_-]?key|access[_-]?key)"
# Matches the secret with whatever introduces it, anywhere in a text. Each part starts at a boundary.
TEXT = re.compile(
    r"(?<=://)[^/\s:]{0,256}:[^/\s]{1,4096}@|(?:(?<=https://)|(?<=http://))[^/\s:@]{1,4096}@"
    r"|\bBearer (?=\S{0,64}[\d._-]\S)\S{8,}|\A(Bearer|Basic) \S{8,}\Z|-----BEGIN [A-Z ]*PRIVATE KEY(?s:.*)"
    r"|(?i:[?&;][\w-]*(token|key|secret|password|signature|sig|credential)=)[^&\s]+"
    rf"|(?i:(?<![a-z]){_SETTING}(=|[\"']: ?[\"']))[^\s\"']+"
    r"|(?<![\w./-])(sk-|hf_|gh[pousr]_|glpat-|xox[abp]-|AKIA|AIza|eyJ)(?=[\w.-]*[A-Z0-9])[\w.-]{16,}"
)


def is_secret_under(words: str, value: object) -> bool:
    """Whether a value is a credential, given the name that it stands under."""
    return bool(NAME.search(words)) or (
        isinstance(value, str)
        and any(name.search(words) and rule.match(value) for name, rule in _VALUE_BY_NAME.items())
    )


def without_credentials(text: str) -> str:
    return TEXT.sub("<withheld>", text)
