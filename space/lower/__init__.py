"""From a schedule to a loop nest: bounds inference, layouts, buffer reuse and lowering."""
