"""The `augfeed` command."""

import typer

from augfeed import FeedError
from augfeed_augment.gpu import DeviceError
from augfeed_augment.plugins.registry import PluginError
from augfeed_augment.recipes import RecipeError
from augfeed_server.commands.bench import bench
from augfeed_server.commands.check import check
from augfeed_server.commands.demo import demo
from augfeed_server.commands.doctor import doctor
from augfeed_server.commands.preview import preview
from augfeed_server.commands.private import private
from augfeed_server.commands.ray import ray
from augfeed_server.commands.recipe import recipe
from augfeed_server.commands.reload import reload
from augfeed_server.commands.serve import serve
from augfeed_server.commands.top import top
from augfeed_server.system.errors import OneLineError
from augfeed_server.system.logs import exit_with, log_to_stderr

app = typer.Typer(
    help="Streams augmented detection, stereo and flow batches to any number of trainers.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, doctor, serve, reload, check, preview, recipe, top, bench):
    app.command()(command)
app.command(hidden=True)(private)
app.add_typer(ray, name="ray")


def main() -> None:
    log_to_stderr()
    try:
        app(prog_name="augfeed")
    except (OneLineError, RecipeError, PluginError, DeviceError, FeedError, OSError) as error:
        exit_with(error)
