"""English prose from Debian's dictionaries and manuals, without the code and tables between it."""

import gzip
import re
from collections.abc import Iterator
from pathlib import Path

# Each package's text, below the folder into which they are all unpacked.
PACKAGES = {
    "dict-gcide": "usr/share/dictd/gcide.dict.dz",
    "dict-wn": "usr/share/dictd/wn.dict.dz",
    "dict-foldoc": "usr/share/dictd/foldoc.dict.dz",
    "dict-jargon": "usr/share/dictd/jargon.dict.dz",
    "dict-devil": "usr/share/dictd/devil.dict.dz",
    "git-doc": "usr/share/doc/git-doc/**/*.txt",
    "linux-doc-6.1": "usr/share/doc/linux-doc-*/html/_sources/**/*.rst.txt",
    "perl-doc": "usr/share/perl/*/pod/*.pod",
    "python3.11-doc": "usr/share/doc/python3*/html/_sources/**/*.rst.txt",
}
LEAST_WORDS = 8
LEAST_PLAIN_SHARE = 0.88  # of a paragraph's characters: English letters and spaces
DOCUMENT_CHARACTERS = 4000

# WordNet has no blank lines. Its entries start at the margin, and its senses with "n 1:" or "2:".
# Synonyms repeat a sense under other numbers, so those are dropped.
PARAGRAPH_BREAK = re.compile(r"\n\s*\n|\n(?=\S.*\n    \w+ 1: )|\n    (?:\w+ )?\d+: ")
# The dictionaries' notes of source, origin and synonyms, their pronunciations, and the marks around links.
DICTIONARY_MARKUP = re.compile(r"\[[^\[\]]*\]|\\[^\\]*\\|[{}]")
NOT_PLAIN = re.compile(r"[^A-Za-z ]")


def paragraphs(path: Path) -> Iterator[str]:
    """Each on one line."""
    is_dictionary = path.suffix == ".dz"
    content = gzip.decompress(path.read_bytes()) if is_dictionary else path.read_bytes()
    for lines in PARAGRAPH_BREAK.split(content.decode(errors="ignore")):
        words = (DICTIONARY_MARKUP.sub("", lines) if is_dictionary else lines).split()
        text = " ".join(words)
        if len(words) >= LEAST_WORDS and len(NOT_PLAIN.sub("", text)) >= LEAST_PLAIN_SHARE * len(text):
            yield text


def prose_documents(folder: Path) -> Iterator[str]:
    """Runs of neighbouring paragraphs. No paragraph comes twice, so validation shares none with training."""
    files = {package: sorted(folder.glob(pattern)) for package, pattern in PACKAGES.items()}
    if missing := [package for package, paths in files.items() if not paths]:
        raise SystemExit(
            f"{folder} lacks the text of {', '.join(missing)}. Unpack each there with `dpkg -x`."
        )
    seen: set[str] = set()
    for path in (path for paths in files.values() for path in paths):
        document = ""
        for paragraph in paragraphs(path):
            if paragraph not in seen:
                seen.add(paragraph)
                document += paragraph + "\n"
            if len(document) >= DOCUMENT_CHARACTERS:
                yield document
                document = ""
        if document:
            yield document
