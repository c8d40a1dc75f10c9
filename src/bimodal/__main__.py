"""`python -m bimodal`."""

from bimodal.cli import main

if __name__ == "__main__":
    main(prog_name="bimodal")
