"""From folders, files, arrays and streams to faces and tracks."""
