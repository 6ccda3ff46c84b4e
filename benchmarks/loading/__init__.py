"""The parts of load_speed.py."""
