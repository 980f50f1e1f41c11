"""Local servers and provider simulators, for trying and testing Postbell."""
