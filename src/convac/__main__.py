"""Run the `convac` command as `python -m convac`."""

from convac.cli.app import main

if __name__ == "__main__":
    main()
