"""The crowd operators. The live crowd stage, replay and export all compute with these."""
