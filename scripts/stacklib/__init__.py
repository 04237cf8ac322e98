"""The code behind scripts/stack, which tests/stack also uses. Standard library only."""
