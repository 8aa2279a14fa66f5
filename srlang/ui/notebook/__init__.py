"""JupyterLab: the workbench and the cell magics.

A `description` specifies a search. The `forms` edit one, and a `session` holds a search with its
current one. `workbench` connects the parts: `runner` searches in one thread, and
`render_loop` draws the `result_panel`, or for a time series the `system_panel`, in another.
"""
