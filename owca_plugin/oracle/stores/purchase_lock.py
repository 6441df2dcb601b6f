"""The earlier name of `locks.file_lock`, until its callers have moved."""

from owca_plugin.locks import file_lock

claim = file_lock
