"""Unbounded proofs of the gateware, by ABC's property-directed reachability."""
