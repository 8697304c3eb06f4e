"""Python loops to a formula. `translate.py` names the steps."""
