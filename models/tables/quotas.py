"""What the fleet shares about Gemini's limits."""
