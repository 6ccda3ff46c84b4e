"""One module for each way in which an output is published, named as `Output.mode_name` names it.

Each has a `MODE`, a `base.LoadMode`, which alone decides what that way means. `plan` puts a run's loads together.
`lint` asks the modes too, so they import no data library until a run fits its rows.
"""
