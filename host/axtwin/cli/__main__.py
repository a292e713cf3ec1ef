import sys

from axtwin.cli import main

sys.exit(main())
