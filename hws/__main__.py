import sys

from hws.cli import main

sys.exit(main())
