"""Lays out `--help`: everyday options first, the others by subject, and an example last."""

from __future__ import annotations

import click

_EVERYDAY = "Everyday options"
_SECTIONS = {
    "Paid calls": "max_calls monthly_calls agreement dry_run options concurrency",
    "Reading the inputs": "exclude fps rotate ignore insecure detector vector_column id_column "
    "models workers scheduler",
    "Saved answers": "cache no_cache record replay",
    "The method": "guide strategy block_size remember mirrors proximity solver radius sigma seed",
}
_SECTION_OF = {name: title for title, names in _SECTIONS.items() for name in names.split()}
_SHORT_LIST = 8
"""A command with no more options than this lists them under one heading."""


class Command(click.Command):
    """A command whose `epilog` is an example, shown exactly as it is written."""

    def get_short_help_str(self, limit: int = 45) -> str:
        """The whole first paragraph, which the list of commands wraps and doesn't cut off."""
        return " ".join((self.help or "").partition("\n\n")[0].split())

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        options = [each for each in self.get_params(ctx) if isinstance(each, click.Option)]
        records = {each.name: record for each in options if (record := each.get_help_record(ctx))}
        if len(records) <= _SHORT_LIST:
            return super().format_options(ctx, formatter)
        for title in (_EVERYDAY, *_SECTIONS):
            own = [r for name, r in records.items() if _SECTION_OF.get(name, _EVERYDAY) == title]
            if own:
                with formatter.section(title):
                    formatter.write_dl(own)

    def format_epilog(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Example"):
            for line in (self.epilog or "").splitlines():
                formatter.write(f"  {line}\n")


def reword(command: click.Command, **helps: str) -> None:
    """Give shared options their own help in a camera's command, which can't do without a detector.

    Args:
        helps: The new help, by the option's name.
    """
    helps["detector"] = "Find faces with this detector."
    for option in command.params:
        if isinstance(option, click.Option) and option.name in helps:
            option.help = helps[option.name]
            option.metavar = option.metavar and option.metavar.removesuffix("|none")
