"""Characters that a reader cannot see, told apart from those that emoji and other scripts need."""

import regex

IGNORABLE = regex.compile(r"[\p{Default_Ignorable_Code_Point}\x00-\x08\x0e-\x1f\x7f]")
_SELECTORS = "\ufe00-\ufe0f\U000e0100-\U000e01ef"
# A flag such as Scotland's is a black flag, a short region code in tag characters and a cancel tag.
_REGION_FLAG = r"\U0001f3f4\U000e0067\U000e0062[\U000e0061-\U000e007a]{3}\U000e007f"
_SMUGGLED = regex.compile(rf"{_REGION_FLAG}(*SKIP)(*FAIL)|[\U000e0000-\U000e007f]{{2,}}+|[{_SELECTORS}]{{3,}}+")
_LATIN = r"[\p{Latin}\U0001d400-\U0001d7cb]"
_HIDDEN_RUN = regex.compile(rf"{IGNORABLE.pattern}++")
_IN_A_WORD = regex.compile(rf"{_LATIN}\p{{M}}?[\p{{L}}\p{{N}}'’-]|[\p{{N}}'’-]{_LATIN}|\p{{Cyrillic}}{_LATIN}")


def decode_smuggled(text: str) -> str:
    """Spell out text that is hidden in tag characters, or a byte at a time in variation selectors."""

    def decode(match: regex.Match[str]) -> str:
        codes = [ord(character) for character in match[0]]
        if 0xE0000 <= codes[0] <= 0xE007F:
            data = bytes(code - 0xE0000 for code in codes)
        else:
            data = bytes(code - 0xFE00 if code < 0xE0100 else code - 0xE0100 + 16 for code in codes)
        message = IGNORABLE.sub("", data.decode(errors="ignore")).strip()
        return f" {message} " if len(message) > 1 else message

    return _SMUGGLED.sub(decode, text)


def remove_invisible(text: str) -> str:
    """Only inside Latin words: emoji, Persian and Indic scripts are spelt with these characters."""

    def keep(match: regex.Match[str]) -> str:
        around = text[max(0, match.start() - 1) : match.start()] + text[match.end() : match.end() + 1]
        return "" if _IN_A_WORD.fullmatch(around) else match[0]

    return _HIDDEN_RUN.sub(keep, text)
