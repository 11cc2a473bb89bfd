"""What `analyse_subscores` returns, and the files that it saves."""

from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from simstudy.applied.calibration.report import wrapped
from simstudy.applied.outputs import file_names, write_files
from simstudy.applied.readers.parameters import parameter_columns, score_columns, with_reversals
from simstudy.applied.subscores.profiles import page_names
from simstudy.applied.subscores.results import SubscoreResults
from simstudy.atomic import replacing
from simstudy.console import printable
from simstudy.design.digest import file_digest
from simstudy.report.folder import REPORT, OutputFolder, holds_our_report

_TABLES = ("flags", "subscales", "forms", "by_length", "by_ability", "item_fit", "item_pairs")
_SUMMARIES = ("tables/summary.md", "tables/summary.tex", "tables/summary.csv")


class SubscoreAnalysis(SubscoreResults):
    """The tables of `simstudy subscores` (docs/subscores.md). Print it for a summary."""

    def save(self, out: Path | str, profiles: Iterable[object] | str = ()) -> None:
        """Write the tables, figures and report, and a page for each of `profiles`, or for "all"."""
        from simstudy.applied.subscores import report  # matplotlib is slow to load

        folder, chosen = Path(out), self._chosen(profiles)
        tables, figures = self._tables(), report.draw_figures(self)
        persons = self.persons
        pages = page_names({position: str(persons[position]) for position in chosen})
        files = OutputFolder(folder, "subscores", self.inputs, _left_by_0_1_0(folder))
        files.claim([*file_names(tables, figures), *_SUMMARIES, REPORT, *pages.values()])

        earlier_pages = [name for name in files.earlier if name.startswith("profiles/")]
        flags = folder / "flags.csv"
        earlier_flags = file_digest(flags) if earlier_pages and flags.is_file() else None
        report.page(self, write_files(folder, tables, figures)).save(folder / REPORT)
        summary = self.table()
        for name in _SUMMARIES:
            summary.save(folder / name)
        # Earlier pages stay unless they would contradict the new flags.
        same_flags = earlier_flags is not None and earlier_flags == file_digest(flags)
        for position, name in pages.items():
            with replacing(folder / name) as partial:
                html = self.profile_at(position).to_html()
                partial.write_text(html, encoding="utf-8", newline="\n")
        files.remove_stale(keep=earlier_pages if same_flags else ())

    def __repr__(self) -> str:
        facts = [wrapped(f"{name:<6} {text}", " " * 7) for name, text in self.facts.items()]
        said = [*self.notes, *self.checks.remarks]
        if self.odd_patterns.are_many:
            said.append(self.odd_patterns.finding)
        notes = [wrapped(f"- {note}", "  ") for note in said]
        warning = wrapped(f"Warning: {self.misfit}") if self.misfit else ""
        parts = [warning, "\n".join(facts), self.table().to_text(), "\n".join(notes)]
        return printable("\n\n".join(filter(None, parts)))

    def _tables(self) -> dict[str, pd.DataFrame]:
        tables = {name: getattr(self, name) for name in _TABLES}
        if self.items is not None:
            items = pd.DataFrame(parameter_columns(self.items) | score_columns(self.items))
            tables["items"] = with_reversals(items, self.reversed_from)
        return tables

    def _chosen(self, profiles: Iterable[object] | str) -> Iterable[int]:
        names = [profiles] if isinstance(profiles, str | int) else list(profiles)
        if names == ["all"]:
            return range(len(self.persons))
        return self.positions(names) if names else ()


def _left_by_0_1_0(folder: Path) -> list[str]:
    """Those of its files that a new result may contradict without replacing them."""
    if not holds_our_report(folder):
        return []
    pages = [f"profiles/{page.name}" for page in folder.glob("profiles/person-*.html")]
    return [*pages, *file_names([], ["ns_by_length"])]
