"""The old home of `check_report`."""

from owca_plugin.output.guard import check_report as check_report
