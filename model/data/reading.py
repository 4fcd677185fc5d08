"""The version of the rules that turn files into examples, and texts into tokens.

No version is added any more: a search stores its rows and tokenizers, so a better reader changes nothing for it. One
that an earlier release stored has only its version, and is read by that one, so that its trials stay comparable.
"""

FIRST_READING = 1
LATEST_READING = 4
SPLIT_BY_CONTENT = KEEPS_PARTLY_EMPTY = 3
"""From this version on, a row's content decides its side of a split, and one text of several may be empty."""
KEEPS_CASE = 4
"""From this version on, a cased vocabulary's text is lower-cased only if its `do_lower_case` says so."""
WITHOUT_OVERLAP = 4
"""From this version on, a split is stratified, and no row is both trained on and scored."""
CHECKS_LABELS = 4
"""From this version on, more ways to write numbers, tags and offsets are read, and labels in doubt are refused."""
