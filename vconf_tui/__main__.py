"""`python -m vconf_tui`."""

from vconf_tui.cli import main

if __name__ == "__main__":
    main()
