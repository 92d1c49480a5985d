"""The commands. Each imports what it needs when it runs, so that --help is instant."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App, Parameter

import onfold
from onfold.core.errors import SettingsError
from onfold.core.files import check_folder
from onfold.core.settings import (
    AuditSettings,
    ClusterSettings,
    ExperimentSettings,
    FitSettings,
    ServeSettings,
    StudySettings,
    TableSettings,
    TrainSettings,
)

app = App(
    name="onfold",
    help="Defend a text classifier against adversarial text, audit it honestly and serve it.",
    help_format="plaintext",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)

_DATA_HELP = "CSV, TSV, JSON Lines, Parquet, xlsx, one text a line, '-' for standard input, or a hub data set."
Data = Annotated[str, Parameter(help=_DATA_HELP, allow_leading_hyphen=True)]
Target = Annotated[str, Parameter(help="A saved guard, or a model's folder or hub id.")]
Folder = Annotated[Path, Parameter(help="The folder to write.")]
Device = Annotated[str, Parameter(help="auto, cpu, cuda, cuda:N or mps.")]
MovedModel = Annotated[str | None, Parameter(help="The guard's model, if it has moved.")]
Table = Annotated[TableSettings, Parameter(name="*", group="Table")]
Cluster = Annotated[ClusterSettings, Parameter(name="*", group="Cluster")]
Plugins = Annotated[tuple[Path, ...], Parameter(help="A Python file that registers your own defense or attack.")]
_FLAT = Parameter(name="*")
_TABLE = TableSettings()
BELOW_BAR = 1


@app.command
def demo(*, out: Folder = Path("onfold-demo"), device: Device = "auto") -> None:
    """Fit, audit and report on a bundled sample."""
    from onfold.cli.display import show_audit
    from onfold.demo import run_demo

    show_audit(run_demo(out, device), out / "audit")


@app.command
def train(
    base: Annotated[str, Parameter(help="The hub id or folder of a pretrained model.")],
    data: Data,
    /,
    *,
    out: Folder,
    options: Annotated[TrainSettings, _FLAT] = TrainSettings(),
    search: Annotated[bool, Parameter(help="Try five learning rates from 1e-5 to 3e-4.")] = False,
    table: Table = _TABLE,
    device: Device = "auto",
) -> None:
    """Fine-tune a classifier."""
    rates = (1e-5, 2e-5, 5e-5, 1e-4, 3e-4) if search else options.learning_rate
    labels = tuple(name for names in options.labels for name in names.split(","))
    values = asdict(options) | asdict(table) | {"learning_rate": rates, "labels": labels}
    best = onfold.train(base, data, out=out, device=device, **values)
    print(
        f"Saved {out}: validation accuracy {best.validation_accuracy:.1%} after epoch {best.epoch} at learning rate "
        f"{best.learning_rate:g}. The held-out rows are in {out / 'validation.jsonl'}."
    )


@app.command
def fit(
    model: Annotated[str, Parameter(help="The hub id or folder of a fine-tuned classifier.")],
    data: Data,
    /,
    *,
    out: Folder,
    validation: Annotated[str | None, Parameter(help="Rows that the model was not trained on.")] = None,
    options: Annotated[FitSettings, _FLAT] = FitSettings(),
    values: Annotated[tuple[str, ...], Parameter(name="--set", help="A defense's setting, such as k=30.")] = (),
    with_model: Annotated[bool, Parameter(help="Save a copy of the model too, for use offline.")] = False,
    table: Table = _TABLE,
    device: Device = "auto",
    plugin: Plugins = (),
) -> None:
    """Fit a guard on natural text. Labels are optional."""
    from onfold.cli.display import show_lines

    if wrong := [value for value in values if "=" not in value]:
        raise SettingsError(f"Cannot read --set {wrong[0]!r}. Write it like --set k=30.")
    check_folder(out, "guard.json")
    _load_plugins(plugin)
    settings = {key.replace("-", "_"): value for key, value in (pair.split("=", 1) for pair in values)}
    chosen = asdict(options) | asdict(table)
    guard = onfold.fit(model, data, validation=validation, settings=settings, device=device, **chosen)
    guard.save(out, with_model)
    show_lines([*guard.notes, f"Saved {out}."])


@app.command
def predict(
    target: Target,
    data: Annotated[str | None, Parameter(help=_DATA_HELP, allow_leading_hyphen=True)] = None,
    /,
    *,
    text: Annotated[tuple[str, ...], Parameter(help="A text, instead of DATA.", allow_leading_hyphen=True)] = (),
    format: Annotated[Literal["table", "jsonl", "csv"] | None, Parameter(help="By default, as --out ends.")] = None,
    out: Annotated[Path | None, Parameter(help="A file to write instead of standard output.")] = None,
    table: Table = _TABLE,
    model: MovedModel = None,
    device: Device = "auto",
    plugin: Plugins = (),
) -> None:
    """Classify texts, in input order."""
    if (data is None) == (not text):
        raise SettingsError("Give either DATA or --text.")
    from onfold.cli.predictions import write_predictions

    _load_plugins(plugin)
    write_predictions(lambda: onfold.load(target, model=model, device=device), data or list(text), table, format, out)


@app.command
def audit(
    target: Target,
    data: Data,
    /,
    *,
    out: Folder,
    options: Annotated[AuditSettings, _FLAT] = AuditSettings(),
    fail_under: Annotated[float | None, Parameter(help="Exit with 1 below this worst case, from 0 to 1.")] = None,
    cluster: Cluster = ClusterSettings(),
    table: Table = _TABLE,
    model: MovedModel = None,
    device: Device = "auto",
    plugin: Plugins = (),
) -> int:
    """Attack a guard and its undefended model on the same rows. Running it again resumes."""
    from onfold.cli.display import show_audit, show_lines

    if fail_under is not None and not 0 <= fail_under <= 1:
        raise SettingsError(f"--fail-under is {fail_under:g}. Give a fraction from 0 to 1, such as 0.6.")
    _load_plugins(plugin)
    guard = onfold.load(target, model=model, device=device) if model else target
    result = onfold.audit(guard, data, out=out, device=device, **asdict(options), **asdict(table), **asdict(cluster))
    show_audit(result, out)
    if fail_under is not None and result["worst_case_accuracy"] < fail_under:
        show_lines([f"Failed: the worst case is under {fail_under:.1%}."])
        return BELOW_BAR
    return 0


@app.command
def geometry(
    target: Target,
    data: Data,
    /,
    *,
    out: Folder,
    options: Annotated[StudySettings, _FLAT] = StudySettings(),
    table: Table = _TABLE,
    device: Device = "auto",
    plugin: Plugins = (),
) -> None:
    """Test whether attacked texts leave the manifold of natural ones."""
    from onfold.cli.display import show_lines
    from onfold.study.measures import STUDY_PAGE

    _load_plugins(plugin)
    study = onfold.study_geometry(target, data, out=out, device=device, **asdict(options), **asdict(table))
    show_lines([study["conclusion"], f"Report: {out / STUDY_PAGE}"])


@app.command
def experiment(
    grid: Annotated[Path, Parameter(help="A TOML file of models, data, defenses, attacks and seeds.")],
    /,
    *,
    out: Folder,
    options: Annotated[ExperimentSettings, _FLAT] = ExperimentSettings(),
    cluster: Cluster = ClusterSettings(),
    device: Device = "auto",
    plugin: Plugins = (),
) -> None:
    """Run a whole table. It estimates its cost first, and running it again resumes."""
    from onfold.report.grid_tables import markdown

    _load_plugins(plugin)
    results = onfold.experiment(grid, out=out, device=device, **asdict(options), **asdict(cluster))
    if not options.estimate:
        print(f"{markdown(results)}\nSaved {out / grid.stem}.table.html, .md, .csv, .tex and .json.")


@app.command
def serve(
    target: Target,
    /,
    *,
    options: Annotated[ServeSettings, _FLAT] = ServeSettings(),
    model: MovedModel = None,
    device: Device = "auto",
    plugin: Plugins = (),
) -> None:
    """Answer over HTTP, in the formats of the Hugging Face Inference API and of TEI."""
    _load_plugins(plugin)
    onfold.serve(target, model=model, device=device, **asdict(options))


@app.command
def card(
    guard: Annotated[Path, Parameter(help="A saved guard.")],
    audit: Annotated[Path, Parameter(help="The folder of an audit of it.")],
    /,
    *,
    plugin: Plugins = (),
) -> None:
    """Write a guard's model card, with its audit."""
    _load_plugins(plugin)
    print(f"Saved {onfold.write_card(guard, audit)}.")


def _load_plugins(paths: tuple[Path, ...]) -> None:
    import runpy

    for path in paths:
        runpy.run_path(str(path))
