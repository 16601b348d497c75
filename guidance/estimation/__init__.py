"""The sliding-window solver, the ranking of rivals and the rule for loss, which know no anatomy."""
