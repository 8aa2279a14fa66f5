"""The search for systems of differential equations. Start reading at `system_search`."""
