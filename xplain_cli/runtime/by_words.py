"""The old name of an engine that explains by words."""

import pandas as pd

from xplain_cli.engine import Engine


class WordEngine(Engine):
    def check_lengths(self, frame: pd.DataFrame) -> None:
        self.game.masker.check_rows(frame)
