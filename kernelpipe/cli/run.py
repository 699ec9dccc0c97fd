import os
import sys
from pathlib import Path

import typer

from kernelpipe.files import SHARE

CONTEXT = {"allow_extra_args": True, "ignore_unknown_options": True}
DEFAULT_CONFIGS = ("config.yaml", "config/config.yaml")


def command(context: typer.Context) -> None:
    """Run the pipeline: kernelpipe run [CONFIG] [snakemake options]. CONFIG is config.yaml by default."""
    from kernelpipe.config_file import ConfigFiles, load_values

    options = list(context.args)
    if options and not options[0].startswith("-"):
        config = options.pop(0)
    elif "--configfile" in options[:-1]:
        at = options.index("--configfile")
        config, options = options[at + 1], options[:at] + options[at + 2 :]
    else:
        config = next(filter(os.path.isfile, DEFAULT_CONFIGS), DEFAULT_CONFIGS[0])
    # Snakemake would report malformed YAML with no file or line.
    ConfigFiles([Path(config)]).validate(load_values(Path(config)))
    snakemake = [sys.executable, "-P", "-m", "snakemake", "--snakefile", str(SHARE / "Snakefile")]
    os.execv(sys.executable, [*snakemake, *options, "--configfile", config])
