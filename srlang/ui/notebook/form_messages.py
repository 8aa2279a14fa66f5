"""Rewrite error messages that refer to the Python API so that they refer to the widgets."""

import re

_REPLACEMENTS = {
    r" \(or None for the default\)": " (or blank for the default)",
    r"(?<=\.) None leaves an end open\.": " Write inf for an open end.",
    r"must be \(low, high\) with": "must be [low, high] with",
    r"give starting values with params=": "type starting values, such as a = 2",
    r"Give other starting values with params=, or bounds=": "Type other starting values or bounds",
    r"Name it in features=, or pass params=\['(.*)'\] if it is a parameter": (
        r"Click it under Inputs, or type \1 in the second box if it is a parameter"
    ),
    r"leave the column out with features=": "turn the column off under Inputs",
    r"name the inputs with features=": "click one under Inputs",
    r"Name the target with target=": "Choose one under Target",
    r"Take it out of 'features'": "Turn it off under Inputs",
    r"pass view=(.*)\.": r"choose \1 under Views.",
    r"pass loss='(\w+)'": r"set Loss to \1",
    r": loss='(\w+)'\.": r" (the loss '\1').",
    r"loss='binomial' needs (.*?)\. Pass trials= with": r"This loss needs \1. Under Trials, type",
    r"use loss='(\w+)'": r"set Loss to \1",
    r"Option 'trials' needs loss='binomial'\. Add that, or leave it out": (
        "Trials need the binomial loss. Set Loss to binomial, or empty the Trials box"
    ),
    r"pass run=(.*)\.": r"choose \1 under Runs.",
    r"pass order=2": "set Order to 2",
    r"Name them with states=": "Click them under States",
    r"with params= and hidden states with initial=": "and initial states in the boxes below",
    r"Leave out the loss": "Set Loss to auto",
    r"not loss='([^']*)'": r"not the loss '\1'",
    r"Option 'sigma' does": "Error bars do",
    r"Leave sigma out": "Set Error bars to none",
    r"Pass the new ones as sigma=": "The new file needs a column of them, with the same name",
    r"Use max_size=(\d+)": r"Set Max size to \1",
    r"See search\.front and each model's verdicts\. Run for longer, raise max_size": (
        "Click a formula to see its verdicts. Continue, raise Max size"
    ),
    r"Call run\(\) first": "Press Start",
    r"Keep search\.front instead": "Copy the front as CSV instead",
    r"load opens what search\.save\(\) wrote; give a table of data to srlang\.fit": (
        "Load a table of data under Problem"
    ),
    r"To continue that search, load the file": "To continue that search, open it under Save",
}


def adapt_message(message: str) -> str:
    for pattern, replacement in _REPLACEMENTS.items():
        message = re.sub(pattern, replacement, message)
    return message
