"""The results of a run, finished or not."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import pandas as pd
import xarray as xr

from simstudy.design.digest import digest
from simstudy.errors import InputError, suggest
from simstudy.report.sources import StoredSource, carrying
from simstudy.report.specs import FigureSpec, TableSpec
from simstudy.store.provenance import describe_runs, missing_shards, mixed_platforms, mixed_versions
from simstudy.store.store import Store
from simstudy.summarised import Summarised
from simstudy.summary import counts
from simstudy.summary.estimates import with_timings
from simstudy.summary.remarks import method_remarks
from simstudy.summary.tidy import measure_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from simstudy.report.description.document import Description
    from simstudy.report.outputs import RunOutputs
    from simstudy.report.tables.model import Table


class Failure(NamedTuple):
    """A replication that failed. The condition is a level for each factor."""

    condition: dict[str, Any]
    replication: int
    method: str


class Results(Summarised):
    """What `Study.run` and `simstudy.open` return. Each part is read when it is first used."""

    @property
    def remarks(self) -> list[str]:
        """Sentences on methods that a measure leaves out, normal intervals and mixed platforms."""
        names = {name: name for name in measure_names(self.summary)}
        return [*method_remarks(self.summary, names, {}), *self._mixed_platforms.values()]

    @cached_property
    def replications(self) -> xr.Dataset:
        """Every output over the factors, "method" and "replication", read from disk on demand."""
        from simstudy.summary.replications import lazy_replications

        return lazy_replications(self._stored, self._measures)

    @cached_property
    def failures(self) -> pd.DataFrame:
        """A row for each failure: the factors, method, replication, error, message, traceback."""
        return counts.list_notes(self._stored, ["error", "message", "traceback"])

    @cached_property
    def warnings(self) -> pd.DataFrame:
        """A row for each replication that warned: the factors, method, replication, warning."""
        return counts.list_notes(self._stored, ["warning"])

    @cached_property
    def status(self) -> pd.DataFrame:
        """A row for each condition and method, with its counts of replications and mean time."""
        return counts.list_counts(self._stored, self._counts)

    @property
    def finished(self) -> bool:
        return self._stored.is_complete()

    @property
    def provenance(self) -> list[dict[str, Any]]:
        """The record of each run that has written to the folder, oldest first."""
        return [asdict(record) for record in self._stored.store.records]

    @property
    def missing_shards(self) -> list[str]:
        """The shards of the latest split that no run has finished, such as "2/3"."""
        return missing_shards(self._stored.store.records)

    @property
    def study_file(self) -> Path | None:
        """Where the study was loaded from; None for a notebook."""
        return Path(self._manifest.file) if self._manifest.file else None

    def first_failure(self, method: str | None = None) -> Failure | None:
        """The first replication that failed, of one method or of any, for `Study.replay`."""
        failures = self.failures
        if method is not None:
            if method not in self._manifest.methods:
                hint = suggest(method, self._manifest.visible)
                raise InputError(f'The study has no method "{method}". {hint}')
            failures = failures[failures["method"] == method]
        if failures.empty:
            return None
        first = failures.iloc[:1].to_dict("records")[0]
        condition = {name: first[name] for name in self._manifest.factors}
        return Failure(condition, first["replication"], first["method"])

    def table(self, measures: str | Sequence[str] | None = None, **options: Any) -> "Table":
        """A table to print or `.save()`: of some measures, of all, or a declared one by its name.

        docs/tables-and-figures.md lists the options.
        """
        from simstudy.report.tables.make import make_table

        return make_table(self._with_sources, self._table_spec(measures, options))

    def metamodel(self, formula: str, **options: Any) -> "Table":
        """A regression of a measure on the factors, such as "bias ~ log(n) * rho".

        Its SEs allow for Monte Carlo error and for lack of fit. Each method has its own fit, unless
        the formula names `method`. The table's `frame` has `term`, `estimate` and `se`.
        """
        if not isinstance(formula, str) or "~" not in formula:
            raise InputError(f'A metamodel takes a formula such as "bias ~ n", not {formula!r}.')
        return self.table(formula, **options)

    def figure(self, kind: str, measure: str | Sequence[str], **options: Any) -> "Figure":
        """A matplotlib figure. docs/tables-and-figures.md lists the kinds and the options."""
        from simstudy.report.figures.make import make_figure

        spec = FigureSpec.parse("figure", {"kind": kind, "measure": measure, **options})
        return make_figure(self._with_sources, spec, self._measures)

    def variation(
        self, measure: str | Sequence[str] | None = None, order: int = 3, **options: Any
    ) -> "Table":
        """The share of a measure's variation due to each factor, and interactions up to `order`."""
        from simstudy.report.tables.make import variation_table

        spec = self._table_spec(measure, options)
        return variation_table(self.summary, order=order, **spec.to_data())

    def save_table(self, table: "Table", *paths: Path) -> None:
        """Save a table in each of the files, unless one is the run's own summary or report."""
        from simstudy.report.outputs import ALWAYS_WRITTEN

        own = {(self.folder / name).resolve() for name in ALWAYS_WRITTEN}
        for path in paths:
            if Path(path).resolve() in own:
                raise InputError(f"{path} would replace one of the run's own files. Rename it.")
        for path in paths:
            table.save(path)

    def describe(self) -> "Description":
        """A draft of the method section, to print or `.save()` as .md, .docx, .tex or .html.

        It follows the ADEMP order, and marks what only the author can add.
        """
        from simstudy.report.description.ademp import describe

        return describe(self._stored, self.summary, self._described_measures(), self._tally)

    def report(self, *, force: bool = True) -> list[str]:
        """Write the summary files, tables, figures, report.html and methods.md.

        Returns what was left out. Without `force`, files that are up to date are left as they are.
        """
        from simstudy.report.description.drafts import write_draft
        from simstudy.report.outputs import are_current, write_outputs

        manifest, records = self._manifest, self._stored.store.records
        stamp = digest(self._stored.state, manifest.tables, manifest.figures, len(records))
        draft = cache(lambda: self.describe().to_markdown())
        problems = []
        if force or not (are_current(self.folder, stamp) and self._stamp.holds()):
            problems = write_outputs(self.folder, self._outputs(), stamp, meanwhile=draft)
            self._stamp.write(self._files_read)
        return problems + write_draft(self.folder, draft())

    def _report_so_far(self) -> None:
        """For a run that goes on. These outputs get no stamp, and so never pass for up to date."""
        from simstudy.report.outputs import write_outputs

        write_outputs(self.folder, replace(self._outputs(), is_partial=True))

    def _outputs(self) -> "RunOutputs":
        from simstudy.report.outputs import RunOutputs

        manifest, records = self._manifest, self._stored.store.records
        if moves := mixed_versions(records, self._stored.writers):
            raise InputError(
                f"These results come from different library versions ({moves}). Run the study on "
                f"{self.folder}: that replays some, to see whether they belong together."
            )
        if self._saved_summary is None and (lacking := self._lacking_code()):
            raise InputError(lacking)
        return RunOutputs(
            name=self.name,
            summary=with_timings(self._with_sources, self._stored),
            measures=self._described_measures(),
            tables=[TableSpec.parse(name, data) for name, data in manifest.tables.items()],
            figures=[FigureSpec.parse(name, data) for name, data in manifest.figures.items()],
            failures=self._tally,
            design=manifest.overview(),
            provenance=describe_runs(records, self.seed) | self._mixed_platforms,
        )

    def __repr__(self) -> str:
        return counts.describe_progress(self._stored, self._counts, self._tally)

    @property
    def _with_sources(self) -> xr.Dataset:
        sources = {
            name: StoredSource(self._stored, measure, self._functions.get(name))
            for name, measure in self._measures.items()
        }
        # In a SimDesign script, each condition has random numbers of its own.
        return carrying(
            self.summary, sources, independent=self._described_measures().keys() - sources
        )

    @cached_property
    def _mixed_platforms(self) -> dict[str, str]:
        return mixed_platforms(self._stored.store.platforms(self._stored.writers))

    @cached_property
    def _tally(self) -> pd.DataFrame:
        return counts.tally_notes(self._stored)

    def _table_spec(self, names: str | Sequence[str] | None, options: dict[str, Any]) -> TableSpec:
        from simstudy.report.tables.requests import requested_table

        return requested_table(self.summary, self._manifest.tables, names, options)


def open(folder: str | os.PathLike[str], study: Any = None) -> Results:
    """The results in a run's folder, even while it runs.

    Parameters
    ----------
    study
        A `Study`, whose measures, tables and figures then replace the stored ones. It is needed
        only for custom measures whose saved values are out of date.
    """
    store = Store(Path(folder))
    manifest, functions = store.read_manifest(), None
    store.scan()
    if study is not None:
        manifest, functions = study._analysis_of(manifest, store)
    for path in store.damaged:
        warnings.warn(
            f"{path} is damaged, and left out. Run the study to recompute it.", stacklevel=2
        )
    return Results(manifest, store, functions)
