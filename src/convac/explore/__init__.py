"""The local page of `convac explore`: its server, and the questions that each view asks."""
