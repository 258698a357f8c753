"""Find the files near a model that may hold its steps, without running their code."""

import csv
import os
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from xplain_cli.core.errors import XplainError
from xplain_cli.models.chain.kinds import name_statistics, says
from xplain_cli.models.libraries import LIBRARIES
from xplain_cli.models.loaders.load import format_of, holds_native_model
from xplain_cli.models.loaders.outline import (
    Saved,
    outline_of_archive,
    outline_of_array,
    outline_of_pickle,
    texts_in,
    walk,
)
from xplain_cli.models.loaders.paths import PLAIN, has_saved_suffix, is_project_folder
from xplain_cli.models.loaders.recognition import decompressed

_START = 1 << 16  # bytes; enough for a file to show its kind, and for any list of names
_MOST_BYTES = 20_000_000  # of one file; reading and unpacking them takes about a tenth of a second
# A model may lie at the top of a home folder, so the search below it has bounds.
_DEEPEST = 3  # levels of folders
_MOST_FOLDERS = 300  # in all
_STATISTICS_BYTES_PER_COLUMN = 200  # a name and a few numbers, written out as JSON

# Patterns for a word in the name of a file, a folder or a key.
_STATISTICS_WORDS = "scalers?|scaling|norm|normali[sz]ation|means?|mu|stds?|sigma"
_STEP_WORDS = (
    f"{_STATISTICS_WORDS}|prep.*|encoders?|imputers?|transform.*|calibrat.*|columns|cols|features?"
    "|mappings?|steps|artifacts?"
)
_RESULT_WORDS = "scores|cv|auc|accuracy|rmse|f1|metrics?|results?|importances?|shap"
# Only these names show that the folder above is the project's, and not one of many projects.
_FOLDER_OF_MODELS = re.compile(r"((saved|trained)[-_ ]?)?models?", re.IGNORECASE)
_FOLDER_OF_STEPS = re.compile(r"artifacts?|preprocess\w*|scalers?|encoders?|transformers?", re.I)
_NOT_SEARCHED = re.compile(r"[._].*|node_modules|site-packages")
_MARKS_OF_OTHER_FOLDERS = ("pyvenv.cfg", "conda-meta", "MLmodel")  # environments, and MLflow's

# Patterns for a class's module and name, joined by a dot. The first kind that fits decides.
_STEPS = {
    "imputer": r".*Imputer",
    "scaler": r".*(Scaler|Normalizer|(Power|Quantile|Function)Transformer)",
    "encoder": r"(sklearn|category_encoders|feature_engine)\..*(Encoder|LabelBinarizer)",
    "calibrator": r".*\.(IsotonicRegression|_SigmoidCalibration|BetaCalibration)",
    "transformer": r".*(Transformer|Preprocessor|Vectorizer)|(feature_engine|skrub)\..*"
    r"|sklearn\.(preprocessing|decomposition|feature_selection|kernel_approximation"
    r"|random_projection)\..*\.?[A-Z]\w*",
}
_MODULES_OF_PREDICTORS = [
    library.module for library in LIBRARIES if library.adapter and library.sign_in_pickle
]
_PREDICTOR = (
    r"sklearn\.(ensemble|tree|linear_model|svm|neighbors|naive_bayes|neural_network|cluster|dummy"
    r"|discriminant_analysis|gaussian_process|kernel_ridge|cross_decomposition|mixture)"
    rf"|({'|'.join(_MODULES_OF_PREDICTORS)})\.|Classifier|Regressor"
)
# A pickle with none of these in it holds no step, and need not be outlined.
_SIGN_OF_STEP = re.compile(
    rb"Imputer|Scaler|Encoder|Transformer|Preprocessor|Vectorizer|Isotonic|Calibration|skrub"
    rb"|feature_(engine|selection)|preprocessing|decomposition|kernel_approx|random_projection"
)
# The first opcodes of a pickle whose outermost object is a DataFrame.
_START_OF_TABLE = re.compile(
    rb"\x80.(\x95.{8})?(\x8c.|c)pandas(\.core\.frame)?(\x94\x8c.|\n)DataFrame", re.DOTALL
)


@dataclass(frozen=True)
class Neighbour:
    """What one file near the model seems to hold."""

    path: Path
    kind: str  # one of `_STEPS`, "model", or "names" for a list of some of the table's columns
    holds: str  # for messages
    width: int | None = None  # the number of its inputs
    has_text: bool = False  # an encoder's levels are words
    listed: tuple[str, ...] = ()  # the table's columns that it names, in its order
    is_mapping: bool = False  # the names may be the keys of mappings
    fills_blanks: bool = False  # it is, or holds, an imputer
    is_for_another_table: bool = False  # it stored its columns' names, and the table has none


def neighbours(model: Path, header: Sequence[str], loaded: Sequence[Path]) -> list[Neighbour]:
    """The files beside a model, or in the folders around it, that may hold one of its steps.

    Other models in its own folder are listed too. The files that are `loaded` are not.
    """
    home = model if is_project_folder(model) else model.parent
    skipped = {path.resolve() for path in loaded}
    columns = frozenset(header)

    def held_in(folder: Path, is_beside: bool) -> list[Neighbour]:
        """Describe a folder's files. `is_beside` says that it is the model's own folder."""
        held = []
        for file in _files_in(folder):
            if not _may_be_saved(file, is_beside) or file.resolve() in skipped:
                continue
            with suppress(OSError, XplainError):
                neighbour = _describe(file, columns, is_beside)
                if neighbour:
                    held.append(neighbour)
        return held

    near = held_in(home, is_beside=True)
    for folder in _folders_around(home):
        held = held_in(folder, is_beside=False)
        # The steps in a folder with a model of its own are that model's.
        if not any(neighbour.kind == "model" for neighbour in held):
            near += [neighbour for neighbour in held if not neighbour.is_for_another_table]
    return near


def _entries_of(folder: Path) -> list[os.DirEntry[str]]:
    """A folder's files and folders, in order. One that cannot be read has none."""
    with suppress(OSError), os.scandir(folder) as entries:
        usable = [entry for entry in entries if entry.is_file() or entry.is_dir()]
        return sorted(usable, key=lambda entry: entry.name)
    return []


def _files_in(folder: Path) -> list[Path]:
    return [folder / entry.name for entry in _entries_of(folder) if entry.is_file()]


def _subfolders(folder: Path) -> list[Path]:
    """The subfolders that may be a part of the project, with those named for steps first."""
    folders = [
        folder / entry.name
        for entry in _entries_of(folder)
        if entry.is_dir() and not _NOT_SEARCHED.fullmatch(entry.name)
    ]
    return sorted(folders, key=lambda path: not says(path.name, _STEP_WORDS))


def _folders_around(home: Path) -> Iterator[Path]:
    """Yield the folders below `home`, the nearest first.

    If `home` is itself a project's folder of models, the project's root is yielded too, and its
    folders that are named for steps.
    """
    pending = deque((folder, 1) for folder in _subfolders(home))
    if _FOLDER_OF_MODELS.fullmatch(home.resolve().name):
        root = Path(os.path.relpath(home.resolve().parent))
        yield root
        named = [folder for folder in _subfolders(root) if _FOLDER_OF_STEPS.fullmatch(folder.name)]
        pending.extendleft((folder, 1) for folder in named if not folder.samefile(home))
    for _ in range(_MOST_FOLDERS):
        if not pending:
            return
        folder, depth = pending.popleft()
        if any(entry.name in _MARKS_OF_OTHER_FOLDERS for entry in _entries_of(folder)):
            continue
        yield folder
        if depth < _DEEPEST:
            pending.extend((below, depth + 1) for below in _subfolders(folder))


def _may_be_saved(file: Path, is_beside: bool) -> bool:
    """Whether a file's name makes it worth opening.

    Further from the model, plain files are mostly data, and may come in thousands.
    """
    if file.name.startswith("."):
        return False
    if has_saved_suffix(file) and (is_beside or file.suffix.lower() not in PLAIN):
        return True
    return says(file.name, _STEP_WORDS)


def _describe(path: Path, columns: frozenset[str], is_beside: bool) -> Neighbour | None:
    """What the file holds, or None if that is nothing that a model could need."""
    is_pickle = format_of(path) == "pickle"
    if not is_pickle and not has_saved_suffix(path):
        return None
    start = _bytes_of(path, _START)
    if not is_beside and _START_OF_TABLE.match(start):
        return None
    if is_pickle:
        content = _bytes_of(path, _MOST_BYTES) if _may_hold_step_further_on(start) else start
        if len(content) < _START or _SIGN_OF_STEP.search(content):
            outline = outline_of_pickle(content)
        elif re.search(_PREDICTOR.encode(), content):
            return Neighbour(path, "model", "a model")
        else:
            outline = None
    elif start.startswith(b"PK"):
        outline = outline_of_archive(path, _MOST_BYTES, _START)
    elif holds_native_model(path):
        return Neighbour(path, "model", "a model")
    else:
        outline = outline_of_array(start) or _texts_of_plain_file(start)
    fitted = _fitted_object(path, outline, columns)
    if fitted:
        return fitted
    if not is_beside and _is_result_or_data(path, len(columns)):
        return None
    return _plain_data(path, outline, columns)


def _is_result_or_data(path: Path, width: int) -> bool:
    """Whether a file with no fitted object is named for results, or is too large for a step.

    A project's other folders are full of these, such as `mean_scores.json` and `X_norm.npy`.
    `width` is the number of the table's columns.
    """
    largest_step = _START + _STATISTICS_BYTES_PER_COLUMN * width
    return says(path.stem, _RESULT_WORDS) or path.stat().st_size > largest_step


def _may_hold_step_further_on(start: bytes) -> bool:
    """Whether a pickle goes on past its start, which does not show it to be a model."""
    if len(start) < _START:
        return False
    predictor = re.search(_PREDICTOR.encode(), start)
    return predictor is None or bool(re.search(rb"IterativeImputer|feature_selection", start))


def _bytes_of(path: Path, size: int) -> bytes:
    """A file's first `size` bytes, or those of its content if it is compressed."""
    with path.open("rb") as file:
        content = file.read(size)
    return decompressed(path, content, size) or content


def _texts_of_plain_file(start: bytes) -> list[str]:
    """The texts of a short file: those in quotes, as in JSON, and then its lines or fields."""
    if len(start) >= _START:
        return []
    text = start.decode("utf-8-sig", "replace")
    lines = text.splitlines()
    if len(lines) == 1:
        with suppress(csv.Error):
            lines = next(csv.reader(lines, skipinitialspace=True))
    return [*re.findall(r'"([^"\n]*)"', text), *lines]


def _kind_of(saved: Saved) -> str | None:
    """One of `_STEPS`, "model", or None for any other class."""
    name = f"{saved.module}.{saved.name}"
    for kind, pattern in _STEPS.items():
        if re.fullmatch(pattern, name):
            return kind
    return "model" if re.search(_PREDICTOR, name) else None


def _objects_in(outline: Any, is_leaf: Callable[[Saved], object] | None = None) -> list[Saved]:
    return [thing for thing in walk(outline, is_leaf) if isinstance(thing, Saved)]


def _fitted_object(path: Path, outline: Any, columns: frozenset[str]) -> Neighbour | None:
    """Describe the model or the steps in an outline, if it has any.

    A predictor inside a step, such as an `IterativeImputer`'s, does not make the file a model.
    """
    outermost = [saved for saved in _objects_in(outline, _kind_of) if _kind_of(saved)]
    if not outermost:
        return None
    first = outermost[0]
    kinds = set(map(_kind_of, outermost))
    width = first.attribute("n_features_in_")
    width = width if isinstance(width, int) else None
    if "model" in kinds and not _is_cut_off_in_step(outermost):
        is_platt = len(outermost) == 1 and first.name == "LogisticRegression" and width == 1
        if is_platt:
            return Neighbour(path, "calibrator", "a model of one score")
        return Neighbour(path, "model", "a model")

    is_pipeline = isinstance(outline, Saved) and outline.name == "Pipeline"
    name = "Pipeline" if is_pipeline else first.name
    article = "an" if name[0] in "AEIO" else "a"
    inner = _objects_in(outline)
    stored_names = set(texts_in(first.attribute("feature_names_in_")))
    return Neighbour(
        path,
        "transformer" if len(kinds) > 1 else str(_kind_of(first)),
        f"{article} {name}",
        width,
        has_text=any(map(_has_levels_of_text, inner)),
        fills_blanks=any(_kind_of(saved) == "imputer" for saved in inner),
        is_for_another_table=bool(stored_names) and columns.isdisjoint(stored_names),
    )


def _is_cut_off_in_step(objects: Sequence[Saved]) -> bool:
    """Whether only class names could be read, and a step that holds predictors precedes any."""
    if any(saved.contents for saved in objects):
        return False
    for saved in objects:
        if _kind_of(saved) == "model":
            return False
        if saved.name == "IterativeImputer" or "feature_selection" in saved.module:
            return True
    return False


def _has_levels_of_text(encoder: Saved) -> bool:
    levels = [encoder.attribute("classes_"), encoder.attribute("categories_")]
    return any(True for _ in texts_in(levels))


def _plain_data(path: Path, outline: Any, columns: frozenset[str]) -> Neighbour | None:
    """Describe a file that holds no fitted object, but may hold statistics or names."""
    texts = list(dict.fromkeys(texts_in(outline)))
    # The scores of a cross-validation have a mean and a deviation too.
    holds_statistics = name_statistics(texts) and not any(
        says(name, _RESULT_WORDS) for name in (path.stem, *texts) if name not in columns
    )
    if holds_statistics or says(path.stem, _STATISTICS_WORDS):
        return Neighbour(path, "scaler", "what may be a scaler's statistics")
    listed = tuple(text for text in texts if text in columns)
    if not listed:
        return None
    is_mapping = says(path.stem, "map.*|encod.*|codes|dict")
    holds = "mappings by column" if is_mapping else "column names"
    return Neighbour(path, "names", holds, listed=listed, is_mapping=is_mapping)
