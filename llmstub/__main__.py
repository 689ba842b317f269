import sys

from llmstub.cli import main

sys.exit(main())
