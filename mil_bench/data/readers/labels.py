"""From labels as they were written to classes."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from decimal import Decimal
from pathlib import Path

import numpy as np

from mil_bench.common.errors import InputError
from mil_bench.data.readers.checks import check_limit, listing
from mil_bench.settings.reading import ReadOptions

MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"})
_NUMBER = re.compile(r"[+-]?(\d{1,40}([.,]\d*)?|[.,]\d+)(e[+-]?\d{1,2})?")
_PLACEHOLDER = re.compile(
    r"[\[(]?(unknown|missing|unspecified|"
    r"not[ _](available|applicable|reported|evaluated|assessed|known|specified))[\])]?"
    r"|\[(discrepancy|pending)\]|'?--+|n\.a|[+-]?inf(inity)?|#[a-z/0]+[!?]"
)
_ALWAYS_NEGATIVE = re.compile("normal|control|healthy|benign|negative")  # whatever the other class is called
_NEGATIVE = re.compile(
    r"normal|control|healthy|benign|absent|none|stroma|false|alive|living|low|wt|wild[ _-]?type|mss|pmmr"
    r"|(no|non|not)([ _-].*)?|.*-|(.*[ _-])?neg(ative)?|low[ _-].*|.*[ _-](low|wt|wild[ _-]?type)"
)
_POSITIVE = re.compile(
    r"tumou?r|cancer|malignant|abnormal|diseased?|present|true|yes|dead|deceased|high|mut(ant|ated)?|msi.*|dmmr"
    r"|.*\+|(.*[ _-])?pos(itive)?|high[ _-].*|.*[ _-](high|mut(ant|ated)?)"
)
_NOT_YET_KNOWN = re.compile(
    r"pending|await|^tb[acd]$|^nd$|unlabel|unsure|uncertain|unclear|determin|equivocal|not done"
)
_NOT_ASSESSED = re.compile(r"((?:stage |grade )|[acpry]{0,2}[tnmgr])x")  # as NX is beside N0 and N1
NO_LABEL = "with no label"  # two of the reasons for which a row is left out
OTHER_CLASS = "of another class"
WORD_LABELS = "word-labels"  # the doubt; where it is accepted, words among numbers are classes

Label = Decimal | str | None


def folded(text: str) -> str:
    """Text without the differences that come from typing it: case, spacing, Unicode form and invisible marks."""
    visible = re.sub("[\u200b-\u200f\ufeff]", "", unicodedata.normalize("NFKC", text))
    return " ".join(visible.replace("−", "-").split()).casefold()


def label_value(text: str) -> Label:
    """What a label means: `1` and `1.0` are the same, as are `Tumor` and `tumor`. None if it is missing."""
    plain = folded(text).removesuffix(".")
    if plain in MISSING:
        return None
    return Decimal(plain.replace(",", ".")) if _NUMBER.fullmatch(plain) else plain


def is_missing(text: str) -> bool:
    """Whether a label is blank, or a word that stands in for one."""
    return label_value(text) is None or bool(_PLACEHOLDER.fullmatch(folded(text).removesuffix(".")))


def listed_values(given: str, present: Iterable[str]) -> list[str]:
    """The values of a flag's A,B,C. One that is present may hold commas itself, as `Adenocarcinoma, NOS` does."""
    known = set(map(folded, present))
    pieces = given.split(",")
    values = []
    while pieces:
        count = next((count for count in range(len(pieces), 1, -1) if folded(",".join(pieces[:count])) in known), 1)
        values.append(",".join(pieces[:count]).strip())
        del pieces[:count]
    return values


def _is_negative_of(value: Decimal | str, other: Decimal | str) -> bool:
    """Whether the first of two classes is the negative one beyond doubt."""
    if isinstance(value, Decimal) or isinstance(other, Decimal):
        return value in (0, -1) and other == 1
    if value.startswith("0:") and other.startswith("1:"):  # cBioPortal's 0:LIVING and 1:DECEASED
        return True
    if re.fullmatch(rf"(non?|not|un)[ _-]?{re.escape(other)}", value):
        return True
    # Words that both have tell nothing, as in normal_tissue and tumor_tissue.
    words, other_words = re.split("[ _]", value), re.split("[ _]", other)
    value = " ".join(word for word in words if word not in other_words)
    other = " ".join(word for word in other_words if word not in words)
    if _NEGATIVE.fullmatch(other):
        return False
    return bool(_ALWAYS_NEGATIVE.fullmatch(value) or (_NEGATIVE.fullmatch(value) and _POSITIVE.fullmatch(other)))


def ordered(values: Collection[Decimal | str]) -> tuple[list[Decimal | str], bool]:
    """The classes in order, and whether they are two whose names tell that the second is the positive one."""
    order = sorted(values, key=lambda value: (isinstance(value, str), value))
    if len(order) != 2:
        return order, False
    if _is_negative_of(order[1], order[0]):
        return order[::-1], True
    return order, _is_negative_of(order[0], order[1])


def _class_order(
    path: Path, names: dict[Decimal | str, str], options: ReadOptions, labelled: bool
) -> list[Decimal | str]:
    """Sorted, or as --classes has them. Of two, the positive one is last."""
    order, names_tell = ordered(names)
    if options.classes is not None:
        given = {label_value(name): name for name in listed_values(options.classes, names.values())}
        if labelled and (absent := [name for value, name in given.items() if value not in names]):
            raise InputError(f"{path} has no bag of {listing(absent)} left, which --classes names.")
        if not names_tell:
            order.sort(key=list(given).index)
    wanted = options.positive_class
    if wanted is None or (not labelled and (len(order) != 2 or label_value(wanted) not in order)):
        return order
    if len(order) != 2:
        raise InputError(f"--positive-class is for two classes, and {path} has {len(order)}.")
    if label_value(wanted) not in order:
        raise InputError(f"--positive-class {wanted} is not a class of {path}, which has {listing(order)}.")
    return sorted(order, key=lambda value: value == label_value(wanted))


def positive_is_known(classes: Sequence[str], options: ReadOptions) -> bool:
    """False only for two classes of which neither the user nor their names say which is positive."""
    if len(classes) != 2 or options.positive_class is not None or options.classes is not None:
        return True
    return ordered([value for name in classes if (value := label_value(name)) is not None])[1]


def words_among_numbers(texts: Iterable[str]) -> list[str]:
    """The labels without a digit, if two or more of the others are numbers. So too NX, beside N0 or N1."""
    values = {text: label_value(text) for text in dict.fromkeys(texts) if not is_missing(text)}
    words = [text for text in values if not re.search(r"\d", text)]
    if len({value for value in values.values() if isinstance(value, Decimal)}) >= 2:
        return words
    stems = {word: found[1] for word in words if (found := _NOT_ASSESSED.fullmatch(folded(word)))}
    return [word for word, stem in stems.items() if any(re.match(rf"{stem}[\di]", folded(text)) for text in values)]


def can_be_dropped(word: str, beside_missing: bool) -> bool:
    """Whether --drop-unlabelled takes a word among numbers for a missing label.

    Beside labels that are plainly missing, the flag may be meant for those alone, so the word must say that it is one.
    """
    plain = folded(word)
    if _NOT_YET_KNOWN.search(plain) or _NOT_ASSESSED.fullmatch(plain):
        return True
    return not (beside_missing or _NEGATIVE.fullmatch(plain) or _POSITIVE.fullmatch(plain))


def drops_unlabelled(options: ReadOptions, labelled: bool) -> bool:
    """--classes keeps only its classes, except among new bags, which need no label."""
    return options.drop_unlabelled or (labelled and options.classes is not None)


def unlabelled_texts(texts: Sequence[str], options: ReadOptions) -> list[str]:
    """The spellings that --drop-unlabelled leaves out: placeholders, and stray words among numbers."""
    missing = [text for text in dict.fromkeys(texts) if is_missing(text)]
    if WORD_LABELS in options.accept or options.classes is not None:
        return missing
    if options.in_panel and not options.drop_unlabelled:
        return missing
    return missing + [word for word in words_among_numbers(texts) if can_be_dropped(word, bool(missing))]


def refuse_missing(texts: Sequence[str], where: Callable[[int], str], options: ReadOptions, advice: str = "") -> None:
    if not any(map(is_missing, set(texts))):
        return
    spellings = unlabelled_texts(texts, options)
    bags = [bag for bag, text in enumerate(texts) if text in spellings]
    advice = advice or "Give them labels, or leave them out with --drop-unlabelled."
    raise InputError(
        f"{where(bags[0])} has no label. That holds for {len(bags):,} of {len(texts):,} bags, which have "
        f"{listing(spellings)}. {advice}"
    )


def encode_labels(
    path: Path, texts: Sequence[str], where: Callable[[int], str], options: ReadOptions, labelled: bool
) -> tuple[np.ndarray, tuple[str, ...], list[str]]:
    """Each bag's class position, the class names, and notes. `where` names a bag's place in the file."""
    if labelled:
        refuse_missing(texts, where, options)
    meanings = {text: None if is_missing(text) else label_value(text) for text in set(texts)}
    values = [meanings[text] for text in texts]
    spellings: defaultdict[Decimal | str, Counter[str]] = defaultdict(Counter)
    if broken := [bag for bag, value in enumerate(values) if isinstance(value, Decimal) and value != int(value)]:
        raise InputError(
            f"{where(broken[0])} has the label {texts[broken[0]]}, which looks like a continuous target. "
            f"Of {len(texts):,} bags, {len(broken):,} have such a label. "
            "Add --task regression, or write classes as whole numbers or as text."
        )
    for text, value in zip(texts, values, strict=True):
        if value is not None:
            spellings[value][text] += 1

    names = {
        value: str(int(value)) if isinstance(value, Decimal) else max(sorted(counts), key=counts.__getitem__)
        for value, counts in spellings.items()
    }
    if labelled and len(names) < 2:
        raise InputError(f"{path} has a single class, {listing(names.values())}. Training needs at least two.")
    if labelled and options.classes is None and len(names) > max(10, len(texts) / 2):
        raise InputError(
            f"{path} has {len(names):,} different labels in {len(texts):,} bags ({listing(names.values())}), "
            "which looks like a continuous target or an id. For a target, add --task regression."
        )
    check_limit(path, len(names), "classes")

    order = _class_order(path, names, options, labelled)
    classes = tuple(names[value] for value in order)
    notes = [
        f"labels {listing(sorted(spellings[value]))} are one class" for value in order if len(spellings[value]) > 1
    ]
    if labelled and not positive_is_known(classes, options):
        notes.append(
            "no class is known to be the positive one: --positive-class adds AUPRC and other scores that need it"
        )
    elif labelled and len(classes) == 2:
        notes.append(f"positive class: {classes[1]!r} (--positive-class changes it)")
    positions: dict[Label, int] = {value: position for position, value in enumerate(order)}
    return np.array([positions.get(value, -1) for value in values]), classes, notes
