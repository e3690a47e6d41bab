"""The load harness: seeded scenarios, played against a scheduler and checked afterwards."""
