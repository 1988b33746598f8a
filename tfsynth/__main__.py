"""``python -m tfsynth``."""

from tfsynth.cli import main

if __name__ == "__main__":
    main()
