"""A campaign is a snapshot of an audience, fed to the router at a pace."""
