import sys

from owca_plugin.cli import main

sys.exit(main())
