"""What a network is: geometry, architecture, plan and walk. Imports only NumPy."""
