"""Tell what the files beside a model hold, from their bytes. Loading one would run its code."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from xplain_cli.core.errors import XplainError
from xplain_cli.models.chain.kinds import says
from xplain_cli.models.loaders.load import holds_native_model
from xplain_cli.models.loaders.paths import is_project_folder, saved_files
from xplain_cli.models.loaders.recognition import decompressed

_MOST_FILES, _START, _LARGEST = 200, 1 << 16, 20_000_000
_PREDICTOR = re.compile(
    rb"sklearn\.(ensemble|tree|linear_model|svm|neighbors|naive_bayes|neural_network|cluster|dummy"
    rb"|discriminant_analysis|gaussian_process|kernel_ridge|cross_decomposition|mixture)"
    rb"|xgboost\.|lightgbm\.|catboost\.|statsmodels\.|Classifier|Regressor"
)
# A pickle spells each class's name as text. The first kind that fits decides.
_KINDS = {
    "transformer": rb"ColumnTransformer|Pipeline|Preprocessor|PolynomialFeatures|PCA|TruncatedSVD"
    rb"|Select(KBest|Percentile|FromModel)|VarianceThreshold|\w+Vectorizer|KBinsDiscretizer",
    "scaler": rb"(Standard|MinMax|MaxAbs|Robust)Scaler|(Power|Quantile|Function)Transformer"
    rb"|Normalizer",
    "imputer": rb"(Simple|KNN|Iterative)Imputer",
    "encoder": rb"(Label|OneHot|Ordinal|Target)Encoder|LabelBinarizer",
    "calibrator": rb"IsotonicRegression|_SigmoidCalibration|BetaCalibration",
}
_WIDTH = re.compile(rb"n_features_in_(?:\x94|q.|r....)?(?:K(.)|M(..))", re.DOTALL)
_TEXTS = re.compile(rb"(\x8c[\x02-\x04]|X[\x02-\x04]\0\0\0)(O8|U\d+)")  # NumPy's names for them


@dataclass(frozen=True)
class Neighbour:
    path: Path
    kind: str  # one of `_KINDS`, "model", or "names" for a list of some of the table's columns
    holds: str  # for messages
    width: int | None = None  # the number of its inputs
    has_text: bool = False  # an encoder's levels are words
    listed: tuple[str, ...] = ()
    is_mapping: bool = False  # the names may be the keys of mappings


def neighbours(model: Path, header: Sequence[str], loaded: Sequence[Path]) -> list[Neighbour]:
    """The files beside a model, or below a project's folder, that may hold one of its steps."""
    found, skipped = [], {each.resolve() for each in loaded}
    with suppress(OSError):
        for file in list(_files_near(model))[:_MOST_FILES]:
            with suppress(OSError, XplainError):
                if file.resolve() not in skipped and (each := _peek(file, header)):
                    found.append(each)
    return found


def _files_near(model: Path) -> Iterator[Path]:
    if not is_project_folder(model):
        yield from saved_files(model.parent)
        return
    for folder in sorted(model.iterdir()):
        if is_project_folder(folder) and folder.name[0] not in "._":
            yield from saved_files(folder)


def _peek(path: Path, header: Sequence[str]) -> Neighbour | None:
    if path.stat().st_size > _LARGEST:
        return None
    content = _bytes_of(path, _START)
    is_pickle = bool(re.match(rb"\x80[\x02-\x05]|[c(]\w*\n?", content))
    if is_pickle and not _PREDICTOR.search(content) and len(content) == _START:
        content = _bytes_of(path, _LARGEST)
    size = _WIDTH.search(content)
    width = int.from_bytes(size[1] or size[2], "little") if size else None
    if is_pickle and _PREDICTOR.search(content):
        is_platt = width == 1 and b"LogisticRegression" in content and len(content) < 3000
        return Neighbour(path, "calibrator" if is_platt else "model", "a model of one score")
    for kind, pattern in _KINDS.items() if is_pickle else ():
        if found := re.search(pattern, content):
            name = found[0].decode()
            article = "an" if name[0] in "IO" else "a"
            return Neighbour(path, kind, f"{article} {name}", width, bool(_TEXTS.search(content)))
    if says(path.stem, "scalers?|scaling|norm|normali[sz]ation|means?|mu|stds?|sigma"):
        return Neighbour(path, "scaler", "what may be a scaler's statistics")
    if not is_pickle and holds_native_model(path):
        return Neighbour(path, "model", "a model")
    if len(content) >= _START:
        return None
    starts = {name: _position(name, content) for name in header[:1000]}
    listed = sorted((name for name in starts if starts[name] >= 0), key=starts.__getitem__)
    is_mapping = says(path.stem, "map.*|encod.*|codes|dict")
    holds = "mappings by column" if is_mapping else "column names"
    return (
        Neighbour(path, "names", holds, None, False, tuple(listed), is_mapping) if listed else None
    )


def _bytes_of(path: Path, size: int) -> bytes:
    with path.open("rb") as file:
        content = file.read(size)
    return decompressed(path, content, size) or content


def _position(name: str, content: bytes) -> int:
    """Where a name first stands by itself: in a pickle, in quotes or on a line."""
    text = re.escape(name.encode(errors="replace"))
    found = re.search(
        rb'(?:\x8c.|\0\0\0|"|^)' + text + rb'(?:\x94|[qr"\r]|$)', content, re.M | re.S
    )
    return found.start() if found else -1
