"""The seams: what a source gives to the contract, and what a destination is asked to do."""
