"""What was typed, apart from the overrides, and the plans that follow from it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from ringlab.config.compose import Memo, compose
from ringlab.config.dt_autorun import Imported, import_config
from ringlab.config.schema import Composed
from ringlab.errors import Refusal
from ringlab.plan import Plan, make_plan


@dataclass(frozen=True)
class Request:
    workdir: Path
    command: list[str]
    config_file: Path | None = None  # One of dt-autorun's.
    _memo: Memo = field(default_factory=dict)

    def plan(self, overrides: Sequence[str]) -> tuple[Composed, Plan]:
        imported = Imported(list(overrides))
        if self.config_file:
            imported = import_config(self.config_file, overrides, self.workdir, bool(self.command))
        if imported.is_mimic:
            raise Refusal(f"{self.config_file} has hosts but no script_path.\nName a script after `--`.")
        composed = compose(imported.overrides, self.workdir, self.command or imported.command, self._memo)
        return composed, make_plan(composed, self.workdir, code_dir=imported.code_dir).noting(*imported.notes)
