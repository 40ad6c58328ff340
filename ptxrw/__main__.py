"""`python -m ptxrw`."""

import sys

if __name__ == "__main__":
    if not sys.flags.safe_path:
        del sys.path[0]  # the working folder, whose files could pass for a library, a plug-in or a wheel's ptxas
    from ptxrw.cli.main import main

    main()
